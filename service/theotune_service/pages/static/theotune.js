// Keeps the regions marked data-live up to date, and sends forms and buttons to the REST API.
// Text from the service is only ever set as text, or arrives in pages that the templates escaped.

const served = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));
const message = document.getElementById("message");
let timer;

// A page that is slow to make is asked for less often, so that watching never keeps the service busy.
function schedule(lastWait = 0) {
  clearTimeout(timer);
  const seconds = document.querySelector("[data-refresh]")?.dataset.refresh;
  const delay = Math.max(1000 * seconds, Math.min(10 * lastWait, 30_000));
  if (seconds) timer = setTimeout(() => (document.hidden ? schedule() : refresh()), delay);
}

async function refresh() {
  const started = performance.now();
  try {
    const reply = await fetch(location.href);
    if (reply.status === 401 || reply.status === 404) return location.reload();
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    for (const part of page.querySelectorAll("[data-live]")) {
      if (served.get(part.id) !== part.outerHTML) replace(part);
    }
    if (message.className === "offline") message.hidden = true;
  } catch {
    show(message, "offline", "The service does not answer. This page will catch up when it does.");
  }
  schedule(performance.now() - started);
}

// The old figures stay until the new ones are drawn, so that the page does not jump.
async function replace(part) {
  const html = part.outerHTML;
  served.set(part.id, html);
  document.adoptNode(part);
  if (document.getElementById(part.id).querySelector("img")) {
    await Promise.allSettled([...part.querySelectorAll("img")].map((image) => image.decode()));
  }
  if (served.get(part.id) === html) document.getElementById(part.id).replaceWith(part);
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function show(box, kind, ...children) {
  box.className = kind;
  box.replaceChildren(...children);
  box.hidden = false;
}

// Returns the reply's JSON, or shows in `box` why there is none.
async function post(address, box, body) {
  box.hidden = true;
  try {
    const reply = await fetch(address, { method: "POST", body, headers: { "Content-Type": "application/yaml" } });
    const answer = await reply.json();
    if (reply.ok) return answer;
    const errors = answer.errors.map(({ field, message }) =>
      field ? element("li", element("code", field), " ", message) : element("li", message),
    );
    show(box, "failure", errors.length ? element("ul", ...errors) : answer.detail);
  } catch {
    show(box, "failure", "The service does not answer.");
  }
}

document.addEventListener("click", async ({ target }) => {
  const { post: address, confirm: question } = target.dataset;
  if (!address || (question && !confirm(question))) return;
  await post(address, message);
  refresh();
});

document.getElementById("preset")?.addEventListener("change", ({ target }) => {
  document.getElementById("spec").value = target.selectedOptions[0].dataset.text;
  target.form.dataset.code = "";
});

document.getElementById("new")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { submitter: button, target: form } = event;
  const [outcome, spec] = [document.getElementById("outcome"), document.getElementById("spec").value];
  button.disabled = true;
  if (button.name === "check") {
    const { plan } = (await post("/api/v1/check", outcome, spec)) ?? {};
    if (plan) {
      const [search, confirm, epochs] = [plan.trials, plan.confirm_trials, plan.max_epochs].map((n) =>
        Math.ceil(n).toLocaleString("en"),
      );
      show(outcome, "plan", `Search trials: ${search}. Confirmation trials: ${confirm}. Epochs, at most: ${epochs}.`);
    }
  } else {
    const query = form.dataset.code ? `?code=${form.dataset.code}` : "";
    const experiment = await post(`/api/v1/experiments${query}`, outcome, spec);
    if (experiment) location.assign(`/experiments/${experiment.id}`);
  }
  button.disabled = false;
});

schedule();
