import type { JSX } from "preact";
import { useEffect, useErrorBoundary, useLayoutEffect, useState } from "preact/hooks";
import { refusedToken, token } from "./api/token";
import { connection, followUpdates } from "./api/updates";
import { Attention } from "./components/Attention";
import { Empty, Failure } from "./components/States";
import icon from "./icon.svg";
import { useCell } from "./lib/cell";
import { address } from "./lib/router";
import { BatchList } from "./views/batches/BatchList";
import { BatchView } from "./views/batches/BatchView";
import { RunView } from "./views/run/RunView";
import { RunList } from "./views/runs/RunList";
import { SignIn } from "./views/SignIn";
import { Start } from "./views/start/Start";
import { Terminals } from "./views/terminals/Terminals";
import { UsageView } from "./views/usage/UsageView";

const SECTIONS = [
  ["runs", "/", "Runs"],
  ["terminals", "/terminals", "Terminals"],
  ["batches", "/batches", "Batches"],
  ["usage", "/usage", "Usage"],
] as const;

export function App(): JSX.Element {
  const [given, refused, url] = [useCell(token), useCell(refusedToken), useCell(address)];
  const isSignedIn = given !== "" && given !== refused;
  const isLost = useCell(connection) === "lost";
  useEffect(() => (isSignedIn ? followUpdates() : undefined), [isSignedIn, given]);
  const [, first, id] = url.pathname.split("/");
  const section = first || "runs";
  return (
    <>
      <header class="top">
        <span class="brand">
          <img src={icon} alt="" width="20" height="20" />
          Terret
        </span>
        {isSignedIn && (
          <nav aria-label="Sections">
            {SECTIONS.map(([name, href, label]) => (
              <a key={name} href={href} aria-current={name === section ? "page" : undefined}>
                {label}
              </a>
            ))}
          </nav>
        )}
        <span class="tools">
          {isSignedIn && <Attention />}
          <Theme />
          {isSignedIn && (
            <a class="button primary" href="/new">
              New run
            </a>
          )}
        </span>
      </header>
      <main>
        {isSignedIn && isLost && (
          <p class="offline" role="status">
            Reconnecting to the server. If it has stopped, run <code>terret serve</code> again.
          </p>
        )}
        {isSignedIn ? (
          <View key={section} section={section} id={id} parameters={url.searchParams} />
        ) : (
          <SignIn wasRefused={given !== ""} />
        )}
      </main>
    </>
  );
}

function View({ section, id, parameters }: { section: string; id?: string; parameters: URLSearchParams }): JSX.Element {
  const [error] = useErrorBoundary();
  if (error) {
    return (
      <Empty title="This view has failed">
        <Failure error={error} />
        <p>Reload the page. The runs are not affected.</p>
      </Empty>
    );
  }
  if (section === "runs")
    return id ? <RunView key={id} id={id} tab={parameters.get("tab")} /> : <RunList parameters={parameters} />;
  if (section === "new") return <Start key={parameters.get("from")} parameters={parameters} />;
  if (section === "terminals") return <Terminals id={id} />;
  if (section === "batches") return id ? <BatchView key={id} id={id} /> : <BatchList />;
  if (section === "usage") return <UsageView parameters={parameters} />;
  return (
    <Empty title="There is no such page">
      <a href="/">See all runs</a>
    </Empty>
  );
}

function Theme(): JSX.Element {
  const [theme, setTheme] = useState(localStorage.getItem("theme") ?? "light dark");
  useLayoutEffect(() => {
    localStorage.setItem("theme", theme);
    document.documentElement.style.colorScheme = theme;
  }, [theme]);
  return (
    <select class="plain" aria-label="Theme" value={theme} onChange={(event) => setTheme(event.currentTarget.value)}>
      <option value="light dark">Auto</option>
      <option value="light">Light</option>
      <option value="dark">Dark</option>
    </select>
  );
}
