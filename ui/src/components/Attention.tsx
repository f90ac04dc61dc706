import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { api } from "../api/client";
import type { Run } from "../api/types";
import { updates } from "../api/updates";
import { plural, titleOf, vendorName } from "../lib/format";
import { useLoad } from "../lib/hooks";
import { navigate } from "../lib/router";
import { isAsking } from "./Status";

const canNotify = "Notification" in window;

/** Says in the header and the tab's title, and if allowed in a notification, that runs wait for an approval. */
export function Attention(): JSX.Element {
  const [permission, setPermission] = useState(canNotify ? Notification.permission : "denied");
  const asking = useLoad(
    "asking",
    async () => (await api.runs({ status: "running", limit: 1000 })).runs.filter(isAsking),
    {
      concerns: (run): boolean => isAsking(run) !== (asking.data ?? []).some(({ run_id }) => run_id === run.run_id),
    },
  );
  const runs = asking.data ?? [];
  useEffect(() => {
    document.title = runs.length ? `(${runs.length}) Terret` : "Terret";
  }, [runs.length]);
  useEffect(notifyOfQuestions, []);
  return (
    <>
      {runs[0] && (
        <a class="badge asks" href={runs.length === 1 ? `/runs/${runs[0].run_id}` : "/?status=running"}>
          {plural(runs.length, "run")} waiting
        </a>
      )}
      {permission === "default" && (
        <button
          type="button"
          class="plain wide-only"
          title="Be notified when a run needs an approval"
          onClick={() => Notification.requestPermission().then(setPermission)}
        >
          Notify me
        </button>
      )}
    </>
  );
}

function notifyOfQuestions(): () => void {
  const shown = new Map<string, { question: string; notification: Notification }>();
  function consider(run: Run): void {
    const [question, earlier] = [run.pending_approvals.at(-1), shown.get(run.run_id)];
    if (question === earlier?.question) return;
    earlier?.notification.close();
    shown.delete(run.run_id);
    const isInSight = document.hasFocus() && location.pathname === `/runs/${run.run_id}`;
    if (!question || isInSight || !canNotify || Notification.permission !== "granted") return;
    // With one tag, several tabs raise it once.
    const options = { body: titleOf(run), tag: `${run.run_id}/${question}` };
    const notification = new Notification(`${vendorName(run.vendor)} needs an approval`, options);
    notification.onclick = () => {
      focus();
      navigate(`/runs/${run.run_id}`);
    };
    shown.set(run.run_id, { question, notification });
  }
  return updates.listen((runs) => runs.forEach(consider));
}
