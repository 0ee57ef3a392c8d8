"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function setUpTheme() {
  const style = document.documentElement.style;
  // A sandboxed page has no storage.
  const stored = (use) => { try { return use(localStorage); } catch { return null; } };
  style.colorScheme = stored((storage) => storage.getItem("shapeguard-theme")) ?? "";
  addEventListener("click", ({ target }) => {
    if (target.id !== "theme") return;
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
    stored((storage) => storage.setItem("shapeguard-theme", style.colorScheme));
  });
}

// Scrolls a drawing or the timeline, and not the page, so that a part of it is in the middle.
function centre(view, part) {
  const outer = view.getBoundingClientRect(), inner = part.getBoundingClientRect();
  view.scrollBy((inner.left + inner.right - outer.left - outer.right) / 2, (inner.top + inner.bottom - outer.top - outer.bottom) / 2);
}

// A drawing can be wider than the screen, and its corner is empty.
function centreDrawings(root) {
  for (const view of all(".network", root).filter((view) => view.checkVisibility())) {
    const part = [".sought", ".found", ".cause", ".notice", "g"].map((selector) => view.querySelector(selector)).find(Boolean);
    centre(view, part);
  }
}

function setUpFolds() {
  function unfold(box) {
    const figure = box.closest("figure"), [folded, whole] = all(".network", figure), button = figure.querySelector("button");
    if (!whole) {
      figure.querySelector("output").textContent = box.querySelector("title").textContent;
      return;
    }
    const show = (isWhole) => { folded.hidden = isWhole; whole.hidden = button.hidden = !isWhole; };
    show(true);
    for (const item of all("g", whole)) item.classList.toggle("unfolded", item.dataset.fold === box.dataset.fold);
    centre(whole, whole.querySelector(".unfolded"));
    whole.focus({ preventScroll: true });
    button.onclick = () => { show(false); box.focus(); };
  }
  for (const type of ["click", "keydown"]) {
    addEventListener(type, (event) => {
      const box = event.target.closest?.("g.folded");
      if (!box || ![undefined, "Enter", " "].includes(event.key)) return;
      event.preventDefault();
      unfold(box);
    });
  }
}

// The timeline is one stop for the Tab key, and the arrow keys move along it.
function setUpTimeline(timeline) {
  const buttons = all("button", timeline), first = timeline.querySelector(".culprit") ?? buttons[0];
  function select(button) {
    for (const other of buttons) {
      other.tabIndex = other === button ? 0 : -1;
      other.ariaCurrent = other === button ? "true" : null;
    }
    document.getElementById("revision").replaceChildren(...button.nextElementSibling.cloneNode(true).childNodes);
  }
  for (const type of ["focusin", "click"]) {
    timeline.addEventListener(type, ({ target }) => buttons.includes(target) && select(target));
  }
  timeline.addEventListener("keydown", (event) => {
    const shown = buttons.filter((button) => !button.parentElement.hidden), at = shown.indexOf(event.target);
    const next = shown[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: shown.length - 1 }[event.key]];
    if (next && !event.altKey) {
      event.preventDefault();
      next.focus();
    }
  });
  addEventListener("filtered", () => {
    const match = timeline.querySelector("li:not([hidden]) button");
    if (match && timeline.querySelector("[hidden] > [aria-current]")) select(match);
  });
  select(first);
  centre(timeline, first);
}

// An entry matches if it has every word. A status or a mode has to be its own: "changed" is also a part of "unchanged".
function setUpFilter(input) {
  const describe = (element) => {
    const holders = [];
    for (let node = element; node; node = node.parentElement) holders.push(node.dataset);
    const facets = holders.flatMap((data) => data.facets?.trim().split(" ") ?? []);
    const keys = holders.map((data) => data.keys ?? "").join(" ").toLowerCase();
    return { element, facets, keys, text: `${keys} ${element.textContent.toLowerCase()}` };
  };
  let entries, facets;

  function markBoxes(view, words) {
    const { keys } = describe(view);
    words = words.filter((word) => !facets.has(word));
    const boxes = all("g", view).map((box) => [box, box.querySelector("title").textContent.toLowerCase()]);
    // A word that names the config and no layer says nothing about the boxes.
    words = words.filter((word) => !keys.includes(word) || boxes.some(([, tip]) => tip.includes(word)));
    for (const [box, tip] of boxes) {
      box.classList.toggle("found", words.length > 0 && words.every((word) => tip.includes(word)));
      const name = `/${tip.split(" (")[0]}`, isNamed = (word) => name.endsWith(`/${word}`) || name.endsWith(`.${word}`);
      box.classList.toggle("sought", box.matches(".found:not(.previous)") && words.some(isNamed));
    }
  }

  function apply() {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (!entries && !words.length) return;
    entries ??= all("[data-filtered]").map(describe);
    facets ??= new Set(["changed", "unchanged", ...entries.flatMap((entry) => entry.facets)]);
    for (const entry of entries) {
      entry.element.hidden = !words.every((word) => (facets.has(word) ? entry.facets : entry.text).includes(word));
    }
    for (const holder of all("[data-holder]")) {
      holder.hidden = words.length > 0 && !holder.querySelector("[data-filtered]:not([hidden])");
    }
    const shown = entries.map((entry) => entry.element).filter((element) => !element.hidden);
    for (const element of words.length ? shown : []) element.parentElement.closest("details")?.setAttribute("open", "");
    for (const view of all(".network")) markBoxes(view, words);
    centreDrawings(document);
    document.getElementById("matches").textContent = words.length ? `${shown.length} of ${entries.length} entries match.` : "";
    dispatchEvent(new Event("filtered"));
  }

  // Each step of the browser's history keeps its filter.
  const remember = () => history.replaceState({ filter: input.value }, "");
  input.addEventListener("input", () => {
    apply();
    document.querySelector(".whole:not([hidden]) .network:has(.found)")?.scrollIntoView({ block: "nearest" });
    remember();
  });
  function reveal(target) {
    if (!target) return;
    if (target.hidden) {
      input.value = "";
      apply();
    }
    target.open = true;
    target.scrollIntoView();
    target.querySelector("summary")?.focus({ preventScroll: true });
  }
  function restore() {
    input.value = history.state?.filter ?? input.value;
    apply();
    if (!history.state) reveal(document.getElementById(location.hash.slice(1)));
    remember();
  }
  addEventListener("hashchange", restore);
  // A link to where the page is already changes no hash.
  addEventListener("click", ({ target }) => {
    if (location.hash && target.getAttribute("href") === location.hash) reveal(document.getElementById(location.hash.slice(1)));
  });
  restore();
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== input) {
      event.preventDefault();
      input.focus();
    }
  });
}

setUpTheme();
addEventListener("DOMContentLoaded", () => {
  setUpFolds();
  all(".timeline").forEach(setUpTimeline);
  setUpFilter(document.getElementById("filter"));
  centreDrawings(document);
  document.addEventListener("toggle", ({ target }) => centreDrawings(target), true);
});
