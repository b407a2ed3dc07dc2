// createMatcher returns a predicate on names. query is literal text, since Ruby names
// often contain ? + [ and (, unless it is a /regular expression/. Case is ignored.
function createMatcher(query) {
  if (/^\/.+\/$/.test(query)) {
    try {
      const pattern = new RegExp(query.slice(1, -1), "i");
      return (name) => pattern.test(name);
    } catch {
      // An invalid regular expression is matched as literal text.
    }
  }
  const text = query.toLowerCase();
  return (name) => text !== "" && name.toLowerCase().includes(text);
}
