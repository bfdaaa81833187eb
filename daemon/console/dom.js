// Builds and updates elements. A string is only ever text: nothing here parses markup.

const HANDLERS = ["onclick", "onchange"];

function furnish(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

// `tag` may carry classes: "td.number". Children that are null, false or "" are left out.
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = furnish(document.createElement(name), attributes, children);
  if (classes.length) node.classList.add(...classes);
  return node;
}

export function svg(tag, attributes, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) {
    old.replaceWith(fresh);
  } else if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    for (const name of HANDLERS) old[name] = fresh[name];
    patchChildren(old, [...fresh.childNodes]);
  }
}

function patchChildren(parent, fresh) {
  const old = [...parent.childNodes];
  fresh.forEach((child, at) => (old[at] ? patch(old[at], child) : parent.append(child)));
  for (const extra of old.slice(fresh.length)) extra.remove();
}

// Changes only what differs, so that focus, selection and scrolling outlast a refresh.
export function fill(parent, ...children) {
  patchChildren(parent, [...h("div", null, children).childNodes]);
}
