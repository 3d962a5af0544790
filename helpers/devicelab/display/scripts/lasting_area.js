// The page's half of LastingArea. It runs when the widget is made, and again in each page that reconnects to it.

function replaceOlderOutput(notebook, output) {
  const latest = output.metadata?.devicelab;
  for (const cell of latest ? notebook.cells : []) {
    for (let index = 0; index < (cell.outputs?.length ?? 0); index++) {
      const shown = cell.outputs.get(index).metadata.devicelab;
      if (shown?.area === latest.area && shown.version < latest.version) {
        cell.outputs.set(index, output);
      }
    }
  }
}

function initialize({ model }) {
  const document = model.widget_manager.context; // JupyterLab's open notebook
  if (document) {
    const update = () => document.ready.then(() => replaceOlderOutput(document.model, model.get("value")));
    model.on("change:value", update);
    update();
  }
}

export default { initialize };
