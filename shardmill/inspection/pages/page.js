const search = document.querySelector("#search");
const flagged = document.querySelector("#flagged");
const cards = [...document.querySelectorAll(".card")];

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const card of cards) {
    const name = card.querySelector("h3").textContent.toLowerCase();
    card.hidden = !words.every((word) => name.includes(word)) || (flagged.checked && !card.querySelector(".flag"));
  }
  document.querySelector("#shown").textContent = `${cards.filter((card) => !card.hidden).length} of ${cards.length}`;
}

if (search) {
  search.addEventListener("input", filter);
  flagged.addEventListener("change", filter);
  // A link may lead to a card that the filter hides.
  for (const link of document.querySelectorAll("a[href^='#feature']")) {
    link.addEventListener("click", () => {
      search.value = "";
      flagged.checked = false;
      filter();
    });
  }
  filter();
}
