const $ = (id) => document.getElementById(id);

// Text goes in as text, and never as markup.
function element(tag, properties, children = []) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
