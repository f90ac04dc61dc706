import { Cell } from "../lib/cell";
import { navigate } from "../lib/router";

/** Storage belongs to this origin alone, whereas a cookie would go to every port of the host. */
export const token = new Cell(localStorage.getItem("token") ?? "");
/** The last token that the server turned down. */
export const refusedToken = new Cell("");

export function signIn(value: string): void {
  localStorage.setItem("token", value);
  token.set(value);
}

export function takeTokenFromLink(): void {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given === null) return;
  navigate(location.pathname + location.search, { replace: true });
  signIn(given);
}

// A new link signs in every open tab.
addEventListener("storage", (event) => event.key === "token" && token.set(event.newValue ?? ""));
