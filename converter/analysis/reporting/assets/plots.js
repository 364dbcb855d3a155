"use strict";

const figures = new WeakMap();
const packed = Uint8Array.from(atob(document.getElementById("counts").textContent), (c) => c.charCodeAt(0));
const unpacked = new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"))).json();

function draw(plot) {
  const theme = getComputedStyle(document.documentElement);
  const themed = (_, value) => value?.css ? theme.getPropertyValue(value.css).trim() : value;
  const { data, layout } = JSON.parse(figures.get(plot), themed);
  Plotly.react(plot, data, { ...layout, uirevision: 1 }, { responsive: true, displayModeBar: false });
}

// Plots are drawn as they come near, so that the page opens at once.
const approaching = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    approaching.unobserve(target);
    draw(target);
  }
}, { rootMargin: "300px" });

function addPlot(plot, figure) {
  figures.set(plot, figure);
  approaching.observe(plot);
  // Plotly would take a swipe for a zoom. A tap still reaches it, as a mouse would.
  plot.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function showHistograms(holder, places) {
  const { plots, histograms } = await unpacked;
  holder.querySelectorAll(".plot").forEach((plot) => { approaching.unobserve(plot); Plotly.purge(plot); });
  holder.replaceChildren(...JSON.parse(places).map((place) => {
    const [title, format, note, counts] = histograms[place];
    const { data, layout } = structuredClone(plots[format]);
    const most = Math.log10(Math.max(10, ...counts));
    data[0].y = counts.map((count) => count || null);
    Object.assign(layout.yaxis, { range: [-0.3, most + 0.2], dtick: Math.ceil(most / 4) });
    const plot = element("div", { className: "plot", style: `height: ${layout.height}px` });
    addPlot(plot, JSON.stringify({ data, layout }));
    const remark = element("span", { className: "muted" }, ` ${format}, ${note}`);
    return element("figure", {}, element("figcaption", {}, element("b", {}, title), remark), plot);
  }));
}

for (const plot of document.querySelectorAll(".plot")) addPlot(plot, plot.firstElementChild.textContent);
for (const holder of document.querySelectorAll("div[data-histograms]")) showHistograms(holder, holder.dataset.histograms);

const dialog = document.getElementById("values");
document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button[data-histograms]")) return;
  dialog.querySelector("h2").textContent = target.textContent;
  await showHistograms(dialog.querySelector(".figures"), target.dataset.histograms);
  dialog.showModal();
});

const drawAll = (selector) => document.querySelectorAll(selector).forEach(draw);
addEventListener("beforeprint", () => drawAll("main .plot:not(.js-plotly-plot)"));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawAll(".js-plotly-plot"));
