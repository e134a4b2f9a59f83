for (const slider of document.querySelectorAll(".slider")) {
  const input = slider.querySelector("input");
  const texts = JSON.parse(slider.querySelector("script").textContent);
  const show = () => {
    for (const element of slider.querySelectorAll("[data-figure]")) {
      element.textContent = texts[element.dataset.figure][input.value];
    }
    input.setAttribute("aria-valuetext", texts.threshold[input.value]);
  };
  input.addEventListener("input", show);
  input.disabled = false;
  show();
}
