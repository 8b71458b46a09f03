// Filters the tests of a suite's page.

const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const outcome = /** @type {HTMLSelectElement} */ (document.getElementById("outcome"));
const owners = [...document.querySelectorAll("section")].map((section) => ({
  section,
  tests: [...section.querySelectorAll(":scope > details")].map((test) => ({
    test,
    text: test.textContent.toLowerCase(),
  })),
}));

/** @returns {void} */
function filter() {
  const wanted = search.value.trim().toLowerCase();
  for (const { section, tests } of owners) {
    section.hidden = true;
    for (const { test, text } of tests) {
      const fits = text.includes(wanted) && ["", test.getAttribute("data-outcome")].includes(outcome.value);
      test.toggleAttribute("hidden", !fits);
      section.hidden &&= !fits;
    }
  }
}

search.addEventListener("input", filter);
outcome.addEventListener("input", filter);
