"""A small OpenID provider on loopback. It checks the client as a real one does, and signs in whom it is told."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT, SECRET = "interlock", "client-secret-0123456789"
KEY, OTHER_KEY = (RSAKey.generate_key(2048, {"kid": "one"}) for _ in range(2))


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, document, status=200, **headers):
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path == "/authorize":
            asked, code = dict(parse_qsl(url.query)), secrets.token_hex(16)
            provider.codes[code] = asked
            self.reply(
                {}, 302, Location=f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"
            )
        elif url.path == "/jwks":
            self.reply({"keys": [KEY.as_dict(private=False)]})
        elif url.path == "/userinfo":
            self.reply({"sub": provider.claims["sub"], **provider.userinfo})
        else:
            paths = {"authorization_endpoint": "authorize", "token_endpoint": "token"}
            paths |= {"jwks_uri": "jwks", "userinfo_endpoint": "userinfo"}
            self.reply({"issuer": provider.url} | {name: f"{provider.url}/{path}" for name, path in paths.items()})

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        asked = provider.codes.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        wanted = (challenge.decode(), "S256", form["redirect_uri"])
        if self.headers["Authorization"] != "Basic " + base64.b64encode(f"{CLIENT}:{SECRET}".encode()).decode():
            return self.reply({"error": "invalid_client"}, 401)
        if tuple(map(asked.get, ("code_challenge", "code_challenge_method", "redirect_uri"))) != wanted:
            return self.reply({"error": "invalid_grant"}, 400)
        now = int(time.time())
        claims = {"iss": provider.url, "aud": CLIENT, "iat": now, "exp": now + 300, "nonce": asked["nonce"]}
        claims = {name: value for name, value in (claims | provider.claims).items() if value is not None}
        token = jwt.encode({"alg": "RS256", "kid": "one"}, claims, provider.key)
        return self.reply({"access_token": "access-0123456789", "token_type": "Bearer", "id_token": token})


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.codes = {}
        self.vouch_for()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def vouch_for(self, key=KEY, userinfo=None, **claims):
        name = secrets.token_hex(4)
        usual = {"sub": name, "email": f"{name}@example.com", "email_verified": True, "groups": ["oncall"]}
        self.claims, self.key, self.userinfo = usual | claims, key, userinfo or {}

    def settings(self, url, **changes):
        oidc = {"issuer": self.url, "client_id": CLIENT, "client_secret": SECRET}
        oidc |= {"allowed_groups": ["oncall", "dba"], "allowed_domains": "example.com"}
        return {"public_url": url, "oidc": oidc | changes}
