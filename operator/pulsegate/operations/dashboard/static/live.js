// Fetches the page again every second, and changes only what differs, so that focus, selected text
// and a half-typed search all stay. Without this script the page is whole, but still.
const PERIOD = 1000;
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

async function refresh() {
  if (!document.hidden) {
    const status = document.getElementById("live");
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(8000) });
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      const focused = document.activeElement;
      patch(document.querySelector("main"), fresh.querySelector("main"));
      focused.focus({ preventScroll: true });
      document.title = fresh.title;
      drawnAt = performance.now();
      if (status.className) status.textContent = "Live";
      status.className = "";
      // Asking again would bring the browser's password box back every second.
      if (response.status === 401) return void (status.hidden = true);
    } catch {
      if (!status.className) status.textContent = `No answer since ${new Date().toISOString().slice(11, 19)} UTC`;
      status.className = "stale";
    }
  }
  setTimeout(refresh, PERIOD);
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

if (!document.getElementById("live").hidden) {
  document.getElementById("live").textContent = "Live";
  setTimeout(refresh, PERIOD);
  setInterval(moveLeaseBar, 50);
}
