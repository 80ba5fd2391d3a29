// The dialog that stands before every change. It takes the name and reason for the audit record.

import { identity } from "../api.js";
import { fill, h } from "../dom.js";
import { button, failure, field } from "./basics.js";

/**
 * @param {object} question
 * @param {string} question.title
 * @param {Child} question.content
 * @param {string} question.verb
 * @param {boolean} [question.isDangerous]
 * @param {Promise<unknown>} [question.ready] The change is offered only once this has succeeded.
 * @param {(actor: { who: string, why: string }) => Promise<unknown>} question.act
 */
export function ask({ title, content, verb, isDangerous, ready, act }) {
  const who = h("input", { value: localStorage.getItem("who"), maxlength: 64, autocomplete: "name" });
  const why = h("input", { maxlength: 200, placeholder: "Optional, for the audit record" });
  const trouble = h("div");
  const confirm = h(
    "button",
    { class: `button ${isDangerous ? "danger solid" : "primary"}`, disabled: true },
    verb,
  );
  /** @param {unknown} error */
  const report = (error) => fill(trouble, failure(error));
  /** @param {Event} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    localStorage.setItem("who", who.value.trim());
    await act({ who: who.value.trim(), why: why.value.trim() }).then(() => dialog.close(), report);
    confirm.disabled = false;
  };
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question", onclose: () => dialog.remove() },
    h(
      "form",
      { onsubmit },
      h("h2", { id: "question" }, title),
      content,
      h("div", "pair", !identity.user && field("Your name", who), field("Why", why)),
      trouble,
      h(
        "footer",
        "actions",
        button("Cancel", () => dialog.close()),
        confirm,
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  Promise.resolve(ready).then(() => {
    confirm.disabled = false;
  }, report);
}
