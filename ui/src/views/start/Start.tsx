import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { api, Problem } from "../../api/client";
import type { RunRequest, Schemas } from "../../api/types";
import { Failure, Waiting } from "../../components/States";
import { submitOnControlEnter, useAction, useDraft, useLoad } from "../../lib/hooks";
import { navigate, setParameter } from "../../lib/router";
import { type Binding, Choice, Kept, Line, Lines, Switch, VendorPicker } from "./Fields";
import { type Form, fieldOf, furtherSettings, type Kind, shownFields, toForm, toRequest } from "./form";

const KINDS: Record<Kind, { name: string; verb: string }> = {
  run: { name: "Run", verb: "Start the run" },
  compare: { name: "Comparison", verb: "Start the comparison" },
  terminal: { name: "Terminal", verb: "Open the terminal" },
};
const ACCESS = { read_only: "Read only", edit: "Edit files", full: "Full: everything, unasked" };
const ISOLATION = { local: "This machine", docker: "Docker", kubernetes: "Kubernetes" };

export function Start({ parameters }: { parameters: URLSearchParams }): JSX.Element {
  const from = parameters.get("from");
  const loaded = useLoad("start", () =>
    Promise.all([api.vendors(), from ? api.request(encodeURIComponent(from)) : undefined]),
  );
  if (!loaded.data) return <Waiting on={loaded} what={from ? "that run" : "the vendors"} />;
  const kind = (Object.keys(KINDS) as Kind[]).find((kind) => kind === parameters.get("kind")) ?? "run";
  return <StartForm details={loaded.data[0]} earlier={loaded.data[1]} kind={kind} draft={`new ${from}`} />;
}

interface Props {
  details: Schemas["VendorDetails"];
  earlier?: RunRequest;
  kind: Kind;
  draft: string;
}

function StartForm({ details: { vendors, directory }, earlier, kind, draft }: Props): JSX.Element {
  const [saved, save] = useDraft(draft);
  const [first] = useState((): Form => {
    const fresh: RunRequest = {
      vendor: vendors.find((vendor) => vendor.installed)?.name,
      workdir: directory,
      approvals: "ask",
    };
    return toForm(kind, earlier ?? { ...fresh, ...JSON.parse(localStorage.getItem("last start") ?? "{}") });
  });
  const form: Form = { ...(saved ? JSON.parse(saved) : first), kind };
  if (kind !== "compare") form.vendors = form.vendors.slice(0, 1);
  const action = useAction();
  const { error } = action;
  const field = error instanceof Problem ? fieldOf(error.detail.field ?? "", form) : undefined;
  const of: Binding = {
    form,
    change: (changes) => save(JSON.stringify({ ...form, ...changes })),
    refusal: field && error && { field, error },
  };
  const [isShownAtField, setShownAtField] = useState(true);
  useEffect(() => {
    const refused = document.querySelector<HTMLElement>("[aria-invalid=true]");
    setShownAtField(!error || refused !== null);
    refused?.focus();
  }, [error]);

  async function start(): Promise<void> {
    const request = toRequest(form, vendors, earlier ?? {});
    if (form.kind === "run") navigate(`/runs/${(await api.start(request)).run_id}`);
    else if (form.kind === "terminal") navigate(`/terminals/${(await api.startSession(request)).id}`);
    else navigate(`/batches/${(await api.compare({ contenders: form.vendors, request })).batch_id}`);
    localStorage.setItem("last start", JSON.stringify({ vendor: form.vendors[0], workdir: request.workdir }));
    save("");
  }
  function submit(event: SubmitEvent): void {
    event.preventDefault();
    action.perform(start);
  }
  const shown = shownFields(form, vendors);
  const [isHeadless, isSingle] = [form.kind !== "terminal", form.kind !== "compare"];
  return (
    <div class="page scrolls">
      <form class="start" onSubmit={submit} onKeyDown={submitOnControlEnter}>
        <div class="bar">
          <h1>{earlier ? "Run again" : `New ${KINDS[form.kind].name.toLowerCase()}`}</h1>
          <fieldset class="segments" aria-label="What to start">
            {Object.entries(KINDS).map(([kind, { name }]) => (
              <label key={kind}>
                <input
                  type="radio"
                  name="kind"
                  checked={form.kind === kind}
                  onChange={() => setParameter("kind", kind)}
                />
                {name}
              </label>
            ))}
          </fieldset>
        </div>
        <Lines of={of} name="prompt" label={isHeadless ? "Prompt" : "First prompt (optional)"} />
        <VendorPicker of={of} vendors={vendors} />
        <div class="columns">
          <Line of={of} name="workdir" label="Directory" />
          {shown.model && <Line of={of} name="model" label="Model" placeholder="The vendor's default" />}
        </div>
        <div class="columns">
          {shown.access && <Choice of={of} name="access" label="Access" options={ACCESS} />}
          {shown.allow && <Line of={of} name="allow" label="Allow unasked" placeholder="such as shell, web" />}
          <Choice of={of} name="isolation" label="Isolation" options={ISOLATION} />
          {form.isolation !== "local" && (
            <Line of={of} name="isolation.image" label="Image" placeholder="The vendor's own" />
          )}
        </div>
        <div class="columns">
          <Line of={of} name="budget.wall_clock" label="Time limit, in minutes" isNumber />
          {shown.tokens && <Line of={of} name="budget.max_tokens" label="Token limit" isNumber />}
          {shown.money && <Line of={of} name="budget.max_money_micro_usd" label="Cost limit, in dollars" isNumber />}
        </div>
        <div class="columns">
          {shown.verify && (
            <Line
              of={of}
              name="verify"
              label="Check"
              placeholder="such as cargo test"
              help="A command that must pass afterwards"
            />
          )}
          <Line
            of={of}
            name="rehearse"
            label="Rehearsal script"
            help="A file that stands in for the model, at no cost"
          />
        </div>
        <div class="columns">
          {shown.approvals && (
            <Switch of={of} name="approvals" label="Ask me for approvals" help="Otherwise such calls are denied" />
          )}
          {shown.worktree && (
            <Switch of={of} name="worktree" label="Work in a private copy" help="Review its patch, then apply it" />
          )}
          {shown.conversation && (
            <Switch of={of} name="conversation" label="Stay open for follow-ups" help="Until you finish it" />
          )}
        </div>
        <Kept of={of} settings={furtherSettings(earlier ?? {})} />
        <div class="row submit">
          <Failure error={isShownAtField ? undefined : error} />
          <button type="submit" class="primary" title="Ctrl+Enter" disabled={action.isBusy}>
            {action.isBusy ? "Starting…" : KINDS[form.kind].verb}
          </button>
          {earlier?.resume_session && <span class="quiet">This starts a new conversation.</span>}
          {!isSingle && <span class="quiet">Each vendor works in a private copy.</span>}
        </div>
      </form>
    </div>
  );
}
