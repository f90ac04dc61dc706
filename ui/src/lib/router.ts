import { Cell } from "./cell";

export const address = new Cell(new URL(location.href));

export function navigate(to: string, { replace = false } = {}): void {
  const isSame = new URL(to, location.href).href === location.href;
  if (replace || isSame) history.replaceState(isSame ? history.state : null, "", to);
  else history.pushState(null, "", to);
  address.set(new URL(location.href));
}

/** Keeps a view's choice in its address, so that a reload finds it. An empty value removes it. */
export function setParameter(name: string, value: string): void {
  const url = new URL(location.href);
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  navigate(url.href, { replace: true });
}

addEventListener("popstate", () => address.set(new URL(location.href)));

addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const isPlain = event.button === 0 && !(event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (link?.origin === location.origin && isPlain && !link.target && !link.download) {
    event.preventDefault();
    navigate(link.href);
  }
});
