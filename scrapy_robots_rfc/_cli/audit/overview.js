// Searches all hosts. It writes only through textContent, so a site's text stays text.
(() => {
  const MOST_SHOWN = 20;
  const section = document.getElementById("find");
  const [box, list, status] = section.querySelectorAll("input, ol, p");
  let hosts;

  const element = (name, className, textContent) =>
    Object.assign(document.createElement(name), { className, textContent });

  box.addEventListener("input", () => {
    hosts ??= JSON.parse(document.getElementById("hosts").textContent);
    const wanted = box.value.trim().toLowerCase().replace(/^\w+:\/\/|\/.*/g, "");
    const found = wanted ? hosts.filter(([host]) => host.includes(wanted)) : [];
    found.sort(([a], [b]) => (b === wanted) - (a === wanted));
    list.replaceChildren(
      ...found.slice(0, MOST_SHOWN).map(([host, facts]) => {
        const item = element("li", "", "");
        item.append(element("span", "name", host), element("p", "note", facts || "No trouble."));
        return item;
      }),
    );
    const more = found.length - MOST_SHOWN;
    status.textContent =
      more > 0 ? `${more} more hosts match.` : wanted && !found.length ? "No host matches." : "";
  });
  section.hidden = false;
})();
