// Fetches the page again every second, and changes only what differs, so that focus, selected text
// and a half-typed search all stay. Without this script the page is whole, but still.
const PERIOD = 1000;
const badge = document.getElementById("live");
let drawnAt = performance.now();

const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const spare = Map.groupBy(old.childNodes, identity);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = spare.get(identity(child))?.shift();
    if (match) patch(match, child);
    return match ?? child;
  });
  for (const rest of spare.values()) for (const child of rest) child.remove();
  wanted.forEach((child, at) => child === old.childNodes[at] || old.insertBefore(child, old.childNodes[at] ?? null));
}

function say(words, tone) {
  if (badge.textContent !== words) Object.assign(badge, { textContent: words, className: tone });
}

function sayStale() {
  say(`No answer since ${new Date(performance.timeOrigin + drawnAt).toISOString().slice(11, 19)} UTC`, "stale");
}

async function refresh() {
  const askedAt = performance.now();
  if (!document.hidden) {
    const overdue = setTimeout(sayStale, 2 * PERIOD);
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(8000) });
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      const focused = document.activeElement;
      if (!document.forms.length && fresh.forms.length) return location.reload();
      const namespaces = document.forms[0]?.elements.namespace;
      for (const option of [...(fresh.forms[0]?.elements.namespace.options ?? [])]) {
        if (![...namespaces.options].some((each) => each.value === option.value)) namespaces.add(option);
      }
      patch(document.querySelector("main"), fresh.querySelector("main"));
      focused.focus({ preventScroll: true });
      document.title = fresh.title;
      drawnAt = performance.now();
      say("Live", "");
      // Asking again would bring the browser's password box back every second.
      if (response.status === 401) return void (badge.hidden = true);
    } catch {
      sayStale();
    } finally {
      clearTimeout(overdue);
    }
  }
  // A search through a large fleet takes long, and so is repeated less often.
  setTimeout(refresh, Math.min(Math.max(PERIOD, 10 * (performance.now() - askedAt)), 5 * PERIOD));
}

function moveLeaseBar() {
  const bar = document.querySelector("[data-unheard]");
  if (bar) {
    // Past the next refresh, silence would be a guess.
    const unheard = +bar.dataset.unheard + Math.min(performance.now() - drawnAt, 1.5 * PERIOD) / 1000;
    bar.setAttribute("width", `${Math.min(100, (100 * unheard) / bar.dataset.span)}%`);
  }
}

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    document.querySelector("input[type=search]")?.select();
  }
});

if (!badge.hidden) {
  say("Live", "");
  setTimeout(refresh, PERIOD);
  setInterval(moveLeaseBar, 50);
}
