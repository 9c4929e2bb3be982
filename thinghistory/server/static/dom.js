// Builds elements. Text only ever becomes a text node, so no name or value can become markup.

export const byId = (id) => document.getElementById(id);

export function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const clipped = (tag, text, kind = "") => make(tag, { class: `clip ${kind}`, title: text }, text);

// Makes `parent` hold these children by changing what differs, so that focus, scrolling and clicks survive.
export function patch(parent, children) {
  children.forEach((wanted, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(wanted);
    else if (present.isEqualNode(wanted)) return;
    else if (present.nodeName !== wanted.nodeName || !wanted.tagName) present.replaceWith(wanted);
    else {
      for (const name of present.getAttributeNames())
        if (!wanted.hasAttribute(name)) present.removeAttribute(name);
      for (const { name, value } of wanted.attributes) present.setAttribute(name, value);
      patch(present, [...wanted.childNodes]);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

export function onPick(id, handle) {
  byId(id).addEventListener("click", (event) => {
    const picked = event.target.closest("[data-pick]");
    if (picked) handle(picked.dataset.pick);
  });
}
