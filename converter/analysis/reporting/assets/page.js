"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });

const rewind = (control) => control.closest(".listing").querySelector(".scroller").scrollTo({ top: 0 });

function makeSearchable(listing) {
  const rows = [...listing.querySelectorAll("tbody tr")];
  const texts = rows.map((row) =>
    [...row.querySelectorAll("td:not(.number)")].map((cell) => cell.textContent).join(" ").toLowerCase());
  const input = listing.querySelector("input");
  const filter = () => {
    const words = input.value.toLowerCase().split(/\s+/);
    rows.forEach((row, index) => { row.hidden = !words.every((word) => texts[index].includes(word)); });
    listing.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  };
  input.addEventListener("input", () => { filter(); rewind(input); });
  filter();
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = header.classList.contains("number")
    ? (a, b) => a.dataset.value - b.dataset.value
    : (a, b) => collator.compare(a.textContent, b.textContent);
  const cells = [...body.rows].map((row) => row.cells[header.cellIndex]);
  // Moving rows within a table that is on the page takes quadratic time.
  body.replaceChildren();
  for (const cell of cells.sort((a, b) => sign * order(a, b))) body.append(cell.parentElement);
  rewind(header);
}

async function copy(button) {
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(command);
    button.textContent = "Selected";
  }
}

function enlarge(button) {
  const dialog = document.getElementById("enlarged");
  const parts = [button.closest(".sample"), button.closest(".head").querySelector(".legend")];
  dialog.lastElementChild.replaceChildren(...parts.map((part) => part.cloneNode(true)));
  for (const copied of dialog.querySelectorAll(".enlarge")) copied.disabled = true;
  dialog.showModal();
}

document.querySelectorAll(".listing").forEach(makeSearchable);
for (const header of document.querySelectorAll(".listing th")) header.onclick = () => sortBy(header);
for (const button of document.querySelectorAll(".command button")) button.onclick = () => copy(button);
for (const button of document.querySelectorAll(".enlarge")) button.onclick = () => enlarge(button);
const players = document.querySelectorAll("audio");
for (const player of players) player.onplay = () => players.forEach((other) => other === player || other.pause());
