"""One loopback server that plays every site, as a proxy. It runs in its own process.

The host name says how a site behaves; `/hits` on any host reports what the others have seen.
"""

import asyncio
import json
import sys
import tarfile
import time
from collections import defaultdict

RULES = "User-agent: *\n" + "".join(f"Disallow: /private{n}/\n" for n in range(27))
RULES += "Disallow: /*?sort=\nDisallow: /*.pdf$\nAllow: /private1/open\n"
CHAIN_LENGTH = 100
CHAIN_LATENCY = 0.03

hits = defaultdict(list)
real_files = []


async def body_for(host, path):
    kind, _, detail = host.split(".")[0].partition("-")
    if path == "/hits":
        report = json.dumps(hits)
        hits.clear()
        return report.encode()
    if kind in ("chain", "paced"):
        hits[host].append(time.monotonic())
    if path == "/robots.txt":
        if kind == "hung":
            await asyncio.sleep(3600)
        if kind == "real":
            return real_files[int(host.split(".")[1][1:]) % len(real_files)]
        delay = {"slow": 5, "glacial": 120, "paced": int(detail or 0) / 1000}.get(kind)
        # The comment makes each host's bytes its own, so that none can share a parsed copy.
        return (RULES + (f"Crawl-delay: {delay}\n" if delay else "") + f"# {host}\n").encode()
    if kind == "chain":
        await asyncio.sleep(CHAIN_LATENCY)
    return b"ok"


async def serve_connection(reader, writer):
    try:
        while True:
            url = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            _, _, host, path = url.split("/", 3)
            body = await body_for(host, "/" + path)
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    for archive in sys.argv[1:]:
        with tarfile.open(archive) as files:
            real_files.extend(files.extractfile(one).read() for one in files if one.isfile())
    server = await asyncio.start_server(serve_connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
