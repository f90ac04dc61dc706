import { defineConfig } from "vite";

export default defineConfig({
  // The Content-Security-Policy allows no `data:` address.
  build: {
    assetsInlineLimit: 0,
    target: "es2023",
    cssTarget: "chrome123",
    license: { fileName: "assets/licenses.txt" },
  },
  // `npm run dev` works against a `terret serve` on its usual port.
  server: { proxy: { "/api": { target: "http://127.0.0.1:7300", ws: true } } },
});
