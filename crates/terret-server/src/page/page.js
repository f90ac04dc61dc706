const [status, form, table] = ["[role=status]", "form", "table"].map((name) => document.querySelector(name));

// Storage belongs to this origin alone, whereas a cookie would go to every port of the host.
function signIn(token) {
  if (token) localStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
  listRuns().catch((error) => (status.textContent = `The runs cannot be listed: ${error.message}`));
}

async function listRuns() {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token") ?? ""}` };
  const response = await fetch("/api/cli/runs?brief=true", { headers });
  const { runs = [], error } = await response.json();
  form.hidden = response.status !== 401;
  table.hidden = runs.length === 0;
  table.tBodies[0].replaceChildren(...runs.map(row));
  if (!form.hidden) status.textContent = "Open the link that `terret serve` printed, or enter the token.";
  else status.textContent = error ?? (table.hidden ? "There are no runs yet. Try `terret demo`." : "");
}

function row(run) {
  const line = document.createElement("tr");
  const started = new Date(run.started_at).toLocaleString();
  for (const text of [started, run.vendor.other ?? run.vendor, run.finish_reason ?? run.status, run.title, run.run_id]) {
    line.insertCell().textContent = text;
  }
  return line;
}

const signInByLink = () => signIn(new URLSearchParams(location.hash.slice(1)).get("token"));

form.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(form.elements.token.value.trim());
});
addEventListener("hashchange", signInByLink);
signInByLink();
