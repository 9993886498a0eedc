"""An HTTP/2 and an FTP server on loopback, which send robots.txt for as long as it is read."""

import datetime
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    scheme = ""

    def __init__(self, robots, address=("127.0.0.1", 0)):
        super().__init__(address, None)
        self.robots, self.paths, self.logins, self.open = robots, [], [], set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def url(self, path=""):
        return "{}://{}:{}{}".format(self.scheme, *self.server_address, path)

    def body_for(self, path):
        self.paths.append(path)
        return iter(self.robots if path == "/robots.txt" else [b"ok"])

    def finish_request(self, connection, _):
        self.open.add(connection)
        with suppress(OSError):
            self.talk(connection)
        self.open.discard(connection)

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()


class FtpServer(_Server):
    scheme = "ftp"

    def talk(self, control):
        control.sendall(b"220 ready\r\n")
        with socket.create_server(("127.0.0.1", 0)) as passive:
            high, low = divmod(passive.getsockname()[1], 256)
            for line in control.makefile():
                command, _, argument = line.strip().partition(" ")
                if command in ("USER", "PASS"):
                    self.logins.append(argument)
                if command == "PASV":
                    control.sendall(f"227 Passive (127,0,0,1,{high},{low})\r\n".encode())
                elif command == "RETR":
                    control.sendall(b"150 sending\r\n")
                    with passive.accept()[0] as data:
                        for chunk in self.body_for(argument):
                            data.sendall(chunk)
                    control.sendall(b"226 done\r\n")
                else:
                    control.sendall(b"331 password\r\n" if command == "USER" else b"200 ok\r\n")


class Http2Server(_Server):
    scheme = "https"

    def __init__(self, robots, folder, address=("127.0.0.1", 0)):
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(_certificate(folder / "server.pem"))
        self.tls.set_alpn_protocols(["h2"])
        super().__init__(robots, address)

    def talk(self, plain):
        from h2 import config, connection, events

        h2 = connection.H2Connection(config.H2Configuration(client_side=False))
        h2.initiate_connection()
        bodies = {}
        with self.tls.wrap_socket(plain, server_side=True) as wire:
            while True:
                wire.sendall(h2.data_to_send())
                ready = [s for s in bodies if h2.local_flow_control_window(s) >= 16384]
                if not ready or wire.pending() or select.select([wire], [], [], 0)[0]:
                    if not (data := wire.recv(65536)):
                        return
                    for event in h2.receive_data(data):
                        if isinstance(event, events.RequestReceived):
                            path = dict(event.headers)[b":path"].decode()
                            bodies[event.stream_id] = self.body_for(path)
                            h2.send_headers(event.stream_id, [(":status", "200")])
                        elif isinstance(event, events.StreamReset):
                            bodies.pop(event.stream_id, None)
                elif (chunk := next(bodies[ready[0]], None)) is None:
                    h2.end_stream(ready[0])
                    del bodies[ready[0]]
                else:
                    h2.send_data(ready[0], chunk)


def _certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now()
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    day = datetime.timedelta(days=1)
    signed = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + signed.sign(key, hashes.SHA256()).public_bytes(pem)
    )
    return path
