// The form that stands in for the console until a broker that has users knows who is there.

import { send } from "../api.js";
import { fill, h } from "../dom.js";
import { failure, field, withCommands } from "./basics.js";

/** The whole page. Once the broker has set its cookie, the console starts afresh at the same address. */
export function signInPage() {
  const user = h("input", { required: true, autofocus: true, autocomplete: "username", spellcheck: "false" });
  const secret = h("input", { required: true, type: "password", autocomplete: "current-password" });
  const trouble = h("div");
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    send("POST", ["sign-in"], { body: { user: user.value.trim(), secret: secret.value.trim() } }).then(
      () => location.reload(),
      (error) => fill(trouble, failure(error)),
    );
  };
  const secureAddress = `https://${location.host}${location.pathname}`;
  return h(
    "main",
    "entrance",
    h(
      "form",
      { class: "card padded", onsubmit },
      h("h1", "brand", h("img", { src: "icon.svg", alt: "" }), "Sign in to Halfmoon"),
      !isSecureContext &&
        h(
          "p",
          "callout warn",
          "Your secret would cross the network unencrypted. ",
          h("a", { href: secureAddress }, "Use HTTPS."),
        ),
      field("User", user),
      field("Secret", secret),
      trouble,
      h("button", "button primary", "Sign in"),
      h("p", "muted", withCommands("An administrator gets you a secret with `halfmoon user add`.")),
    ),
  );
}

export function signOut() {
  send("POST", ["sign-out"], { body: {} }).then(() => location.reload());
}
