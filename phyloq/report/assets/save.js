// Hand any figure to the browser as a file of its own.
function saveFigure(svg, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" }));
  link.download = `${document.body.dataset.name}.${name}.svg`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10000);
}

for (const button of document.querySelectorAll("button[data-figure]")) {
  button.onclick = () => saveFigure(button.closest("figure").querySelector("svg"), button.dataset.figure);
}
