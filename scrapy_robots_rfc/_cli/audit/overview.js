// Searches all hosts. It writes only through textContent, so a site's text stays text.
(() => {
  const MOST_SHOWN = 20;
  const section = document.getElementById("find");
  const [box, list, status] = section.querySelectorAll("input, ol, p");
  let hosts;

  const element = (name, className, textContent) =>
    Object.assign(document.createElement(name), { className, textContent });

  const portOf = (origin) =>
    origin.match(/:(\d+)$/)?.[1] ?? { http: "80", https: "443", ftp: "21" }[origin.split(":")[0]];

  // What is typed may be a whole URL, a part of a name in any script, or only a port.
  const read = (typed) => {
    const address = typed.replace(/^[<"']|[>"']$/g, "").replace(/^\w+:\/\/|[/?#].*/g, "");
    const [, text, port] = address.replace(/.*@/, "").match(/^(.*?)(?::(\d*))?$/);
    const name = text.toLowerCase().normalize().replace(/^\[|\]$|\.$/g, "");
    let ascii = name;
    try {
      if (/[^ -~]/.test(name)) ascii = new URL(`http://${name}`).hostname;
    } catch {
      // It is no host's name, and matches nothing.
    }
    return { name, ascii, port };
  };

  const search = ({ name, ascii, port }) => {
    const hasPort = ([, , origins], wanted) => origins.some((one) => portOf(one) === wanted);
    if (!name) return port ? hosts.filter((host) => hasPort(host, port)) : [];
    const isExact = ([host, unicode]) => host === ascii || unicode === name;
    const found = hosts.filter(
      (host) => host[0].includes(ascii) || host[1].includes(name) || hasPort(host, name),
    );
    const rank = (host) => 2 * isExact(host) + hasPort(host, port ?? name);
    return found.sort((one, other) => rank(other) - rank(one));
  };

  box.addEventListener("input", () => {
    hosts ??= JSON.parse(document.getElementById("hosts").textContent);
    const typed = box.value.trim();
    const found = search(read(typed));
    list.replaceChildren(
      ...found.slice(0, MOST_SHOWN).map(([host, unicode, , facts]) => {
        const item = element("li", "", "");
        item.append(element("span", "name", unicode ? `${unicode} (${host})` : host));
        for (const fact of facts) item.append(element("p", "note", fact));
        return item;
      }),
    );
    const more = found.length - MOST_SHOWN;
    status.textContent =
      more > 0 ? `${more} more hosts match.` : typed && !found.length ? "No host matches." : "";
  });
  section.hidden = false;
})();
