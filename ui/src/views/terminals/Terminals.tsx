import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { api, download } from "../../api/client";
import type { Schemas } from "../../api/types";
import { Empty, Failure, Waiting } from "../../components/States";
import { Badge } from "../../components/Status";
import { isSession, moment, printable, shortId } from "../../lib/format";
import { useAction, useLoad } from "../../lib/hooks";
import { navigate } from "../../lib/router";
import { Live } from "./Live";
import { Player } from "./Player";

type Session = Schemas["SessionInfo"];

const NEW = "/new?kind=terminal";

export function Terminals({ id }: { id?: string }): JSX.Element {
  const listed = useLoad("sessions", api.sessions, { concerns: isSession, pace: 200 });
  const sessions = listed.data?.sessions ?? [];
  const latest = sessions.findLast((session) => !session.closed) ?? sessions.at(-1);
  useEffect(() => {
    if (!id && latest) navigate(`/terminals/${latest.id}`, { replace: true });
  }, [id, latest]);
  if (!listed.data) return <Waiting on={listed} what="the terminals" />;
  const tabs = sessions.filter((session) => !session.closed || session.id === id);
  const ended = sessions.filter((session) => session.closed).reverse();
  return (
    <div class="page">
      <div class="bar">
        <h1>Terminals</h1>
        {ended.length > 0 && (
          <select
            aria-label="Ended terminals"
            value=""
            onChange={(event) => navigate(`/terminals/${event.currentTarget.value}`)}
          >
            <option value="">Ended terminals…</option>
            {ended.map(({ id, vendor, started_at }) => (
              <option key={id} value={id}>
                {vendor} {shortId(id)}, {moment(started_at)}
              </option>
            ))}
          </select>
        )}
        <a class="button" href={NEW}>
          New terminal
        </a>
      </div>
      {id ? (
        <div class="panel">
          <nav class="tabs" aria-label="Terminals">
            {tabs.map((session) => (
              <a
                key={session.id}
                href={`/terminals/${session.id}`}
                aria-current={session.id === id ? "page" : undefined}
              >
                {session.vendor} <span class="quiet">{shortId(session.id)}</span>
              </a>
            ))}
          </nav>
          <SessionView key={id} id={id} />
        </div>
      ) : (
        <Empty title="No terminals yet">
          <p>
            A terminal is a vendor's own interface, which goes on when you close this page. <a href={NEW}>Open one</a>,
            or take over a run.
          </p>
        </Empty>
      )}
    </div>
  );
}

function SessionView({ id }: { id: string }): JSX.Element {
  const loaded = useLoad(id, () => api.session(id), {
    concerns: (run) => run.run_id === id && run.status === "finished",
  });
  const [isReplaying, setReplaying] = useState(false);
  const action = useAction();
  const session = loaded.data;
  if (!session) return <Waiting on={loaded} what="this terminal" />;
  const stop = () =>
    confirm("End this terminal and all that it started?") &&
    action.perform(() => api.stopSession(id).then(loaded.reload));
  return (
    <>
      <div class="row session">
        <State session={session} />
        <span class="quiet path">{printable(session.workdir)}</span>
        {!session.closed && <span class="quiet wide-only">Ctrl+] leaves the terminal</span>}
        <a href={`/runs/${id}`}>Events and usage</a>
        {session.closed ? (
          <>
            <button type="button" onClick={() => setReplaying(!isReplaying)}>
              {isReplaying ? "Show the last screen" : "Play the recording"}
            </button>
            <button
              type="button"
              onClick={() => action.perform(() => download(`/sessions/${id}/recording`, `${shortId(id)}.cast`))}
            >
              Download
            </button>
          </>
        ) : (
          <button type="button" class="danger" disabled={action.isBusy} onClick={stop}>
            Stop
          </button>
        )}
      </div>
      <Failure error={action.error} />
      {session.closed ? <Remains id={id} isReplaying={isReplaying} /> : <Live id={id} onEnd={loaded.reload} />}
    </>
  );
}

function State({ session: { closed, exit_code: code } }: { session: Session }): JSX.Element {
  if (!closed) return <Badge tone="live" label="Open" />;
  return code === null ? (
    <Badge tone="quiet" label="Stopped" />
  ) : (
    <Badge tone={code ? "bad" : "good"} label={`Exited with ${code}`} />
  );
}

function Remains({ id, isReplaying }: { id: string; isReplaying: boolean }): JSX.Element {
  const loaded = useLoad(`${isReplaying}`, () => (isReplaying ? api.recording(id) : api.screen(id)));
  if (loaded.data === undefined)
    return <Waiting on={loaded} what={isReplaying ? "the recording" : "the last screen"} />;
  if (isReplaying) return <Player cast={loaded.data} />;
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
    <section class="screen last" aria-label="Last screen" tabIndex={0}>
      <pre>{printable(loaded.data.trimEnd()) || "The screen was empty. The recording may show more."}</pre>
    </section>
  );
}
