"""A real S3 server with Object Lock, and a real OpenID Connect provider, both on loopback."""

import json
import os
import subprocess
import uuid
from contextlib import contextmanager, suppress

from support.cli import eventually
from support.outside import tool
from support.postgres import free_port
from support.services import fetch

# Dummy keys, and nowhere else for the client to look for any.
AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testadmin",
    "AWS_SECRET_ACCESS_KEY": "testsecret123",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
CLIENT_ID, CLIENT_SECRET = "keelmark", "test-secret"

# A login such as jo+dev+security is jo@example.test, in the groups dev and security.
_PROVIDER = """
import Provider from 'oidc-provider';
const [port, client] = JSON.parse(process.env.SETTINGS), groups = {};
const findAccount = (context, login) => {
  const [name, ...given] = login.split('+');
  if (given.length) groups[name] = given;
  const claims = {sub: name, email: `${name}@example.test`, email_verified: !given.includes('unverified')};
  return {accountId: login, claims: () => ({...claims, groups: groups[name] ?? []})};
};
new Provider(`http://127.0.0.1:${port}`, {
  clients: [client], pkce: {required: () => true}, findAccount,
  claims: {openid: ['sub'], email: ['email', 'email_verified'], groups: ['groups']},
}).listen(port, '127.0.0.1');
"""


def wait_for(url, process):
    def answers():
        assert process.poll() is None, f"the server at {url} has exited"
        with suppress(OSError):
            return fetch(url).status == 200

    eventually(answers)


class S3Server:
    def __init__(self, program, folder):
        self._program, self._folder, self._port = program, folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self):
        environment = {
            "HOME": str(self._folder),
            "MINIO_ROOT_USER": AWS_ENVIRONMENT["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"],
            **dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off"),
        }
        argv = [self._program, "server", self._folder / "data", "--address", f"127.0.0.1:{self._port}", "--quiet"]
        argv += ["--certs-dir", self._folder / "certs"]
        self._process = subprocess.Popen(argv, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(f"{self.url}/minio/health/cluster", self._process)

    def kill(self):
        self._process.kill()
        self._process.wait()

    close = kill

    def client(self):
        import boto3

        assert os.environ.items() >= AWS_ENVIRONMENT.items()
        return boto3.client("s3", endpoint_url=self.url)

    def new_bucket(self, locked=True):
        name = f"test-{uuid.uuid4().hex}"
        self.client().create_bucket(Bucket=name, ObjectLockEnabledForBucket=locked)
        return name


@contextmanager
def oidc_provider(archive_url):
    """Yields the issuer. It gives groups only through its userinfo endpoint."""
    port = free_port()
    client = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "redirect_uris": [f"{archive_url}/auth/callback"]}
    environment = {"PATH": os.environ["PATH"], "SETTINGS": json.dumps([port, client])}
    options = {"cwd": tool("oidc-provider"), "env": environment}
    options |= dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(["node", "--input-type=module", "-e", _PROVIDER], **options) as process:
        try:
            wait_for(f"http://127.0.0.1:{port}/.well-known/openid-configuration", process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
