// Ties the map, the boxes and the panel of facts together. Without it, both pictures still show.
(() => {
  const section = document.getElementById("graph");
  const facts = JSON.parse(document.getElementById("operators").textContent);
  const pane = section.querySelector(".pane");
  const boxes = [...pane.querySelectorAll(".box")];
  const search = section.querySelector("input");
  let current = 0;

  function show(index, scroll = true) {
    if (!boxes[index]) return;
    current = index;
    for (const element of section.querySelectorAll(".selected")) element.classList.remove("selected");
    for (const element of section.querySelectorAll(`[data-show="${index}"]`)) element.classList.add("selected");
    for (const field of section.querySelectorAll("[data-fact]")) field.textContent = facts[index][field.dataset.fact] ?? "";
    section.querySelector("aside").className = facts[index].style;
    if (scroll) centre(boxes[index]);
  }

  function centre(box) {
    const target = box.getBoundingClientRect(), view = pane.getBoundingClientRect();
    pane.scrollBy(target.x - view.x - (view.width - target.width) / 2, target.y - view.y - (view.height - target.height) / 2);
  }

  // Shows the first operator from `start` on that passes the test, going round at the end.
  function showFirst(test, start) {
    const matches = boxes.map((_, index) => index).filter((index) => test(facts[index]));
    show(matches.find((index) => index >= start) ?? matches[0]);
    return matches.length > 0;
  }

  function find(start) {
    const wanted = search.value.toLowerCase();
    const found = showFirst((fact) => `${fact.kind} ${fact.layer}`.toLowerCase().includes(wanted), start);
    search.setAttribute("aria-invalid", !found);
  }

  section.addEventListener("click", ({ target }) => {
    const { show: index, next: place } = target.closest("[data-show], [data-next]")?.dataset ?? {};
    if (index) show(Number(index), !pane.contains(target));
    if (place) showFirst((fact) => fact.style === place, current + 1);
  });
  section.querySelector(".map").addEventListener("mouseover", ({ target, currentTarget }) => {
    const fact = facts[target.dataset.show];
    currentTarget.title = fact ? `${fact.kind}  ${fact.layer}` : "";
  });
  pane.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    show(current + step);
  });
  search.addEventListener("input", () => find(0));
  search.addEventListener("keydown", ({ key }) => key === "Enter" && find(current + 1));
  show(Number(pane.dataset.first));
})();
