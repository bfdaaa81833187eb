// Modal forms, and the line that confirms what they did.

import { fill, h } from "./dom.js";
import { button } from "./parts.js";

let toastTimer;

export function toast(text) {
  const node = document.getElementById("toast");
  fill(node, text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(node), 5000);
}

export const field = (label, control, hint) => h("label", null, h("span", null, label), control, hint && h("small", null, hint));

export const input = (name, attributes) => h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });

// `submit` gets the named fields. If it throws, the form stays, with the message.
export function ask({ title, content, verb, tone = "primary", submit, wide, required }) {
  const fault = h("p.fault", { role: "alert" });
  const go = h(`button.${tone}`, null, verb);
  const cancel = !required && submit && button("Cancel", () => dialog.close());
  const form = h("form", null, h("h2", { id: "asked" }, title), content, fault, h("div.buttons", null, cancel, go));
  const dialog = h(wide ? "dialog.wide" : "dialog", { "aria-labelledby": "asked", onclose: () => dialog.remove() }, form);
  dialog.oncancel = (event) => required && event.preventDefault();
  form.onsubmit = async (event) => {
    event.preventDefault();
    go.disabled = true;
    try {
      await submit?.(Object.fromEntries(new FormData(form)));
      dialog.close();
    } catch (error) {
      fill(fault, error.message);
    }
    go.disabled = false;
  };
  document.body.append(dialog);
  dialog.showModal();
}
