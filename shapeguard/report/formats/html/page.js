const filter = document.getElementById("filter");
const items = [...document.querySelectorAll("[data-filtered]")];
let texts;

filter.addEventListener("input", () => {
  texts ??= items.map((item) => item.textContent.toLowerCase());
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  items.forEach((item, index) => {
    item.hidden = !words.every((word) => texts[index].includes(word));
    const holder = item.parentElement.closest("details");
    if (holder && words.length && !item.hidden) holder.open = true;
  });
  const shown = items.filter((item) => !item.hidden).length;
  document.getElementById("matches").textContent = words.length ? `${shown} of ${items.length} entries match.` : "";
});

document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement.style;
  const dark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.colorScheme = dark ? "light" : "dark";
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== filter) {
    event.preventDefault();
    filter.focus();
  }
});

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (!target) return;
  target.hidden = false;
  target.open = true;
  target.querySelector("summary")?.focus();
}
addEventListener("hashchange", reveal);
reveal();
