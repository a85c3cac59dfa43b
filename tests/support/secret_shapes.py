"""Made-up secrets in the places where an agent meets them. `<>` marks the secret, which is drawn at run time."""

import base64
import json
import string
import uuid
from random import Random

ALNUM = string.ascii_letters + string.digits
HEX = "0123456789abcdef"


def chars(count, alphabet=ALNUM):
    return lambda random: "".join(random.choices(alphabet, k=count))


def in_base64(count):
    return lambda random: base64.b64encode(random.randbytes(count)).decode()


def human(random):
    words = random.sample(["Winter", "maple", "Otter", "harbor", "Comet", "velvet", "Pickle", "tundra"], 2)
    return f"{words[0]}{words[1]}{random.randrange(10, 2100)}{random.choice(['', '!', '#'])}"


def phrase(random):
    return " ".join(random.sample(["orbit", "walnut", "fence", "gravel", "mimic", "lantern", "spoon", "drift"], 4))


def a_uuid(random):
    return str(uuid.UUID(int=random.getrandbits(128), version=4))


def symbols(random):
    return "".join(chars(4)(random) + symbol for symbol in random.sample("!@#%^&*+?~", 3)) + chars(3)(random)


mixed, long, hex32, hex40, hex64 = chars(24), chars(48), chars(32, HEX), chars(40, HEX), chars(64, HEX)

SHAPES = [
    # Commands
    ("sshpass -p '<>' ssh deploy@10.0.3.7 uptime", human),
    ("curl -s -u admin:<> https://nexus.example.com/service/rest/v1/status", human),
    ("redis-cli -h cache.internal -a <> ping", mixed),
    ("docker login registry.example.com -u ci -p <>", mixed),
    ("echo '<>' | docker login ghcr.io -u ci --password-stdin", mixed),
    ("echo '<>' | sudo -S systemctl restart nginx", human),
    ("echo 'deploy:<>' | chpasswd", human),
    ("sqlcmd -S db01 -U sa -P '<>' -Q 'select 1'", symbols),
    ("mongosh --host db01 -u root -p <> --authenticationDatabase admin", human),
    ("ldapsearch -x -D cn=admin,dc=example,dc=com -w <> -b dc=example,dc=com", human),
    ("keytool -list -keystore release.jks -storepass <>", human),
    ("openssl pkcs12 -export -in cert.pem -out cert.p12 -passout pass:<>", human),
    ("aws configure set aws_secret_access_key <>", in_base64(30)),
    ("az login --service-principal -u 7d1f -p <> --tenant contoso", mixed),
    ("gh secret set DEPLOY_TOKEN --body '<>'", long),
    ("kubectl create secret generic db --from-literal=password=<>", human),
    ("kubeadm join 10.0.0.1:6443 --token abcdef.<> --v=2", chars(16, string.ascii_lowercase + string.digits)),
    ("npm config set //npm.example.com/:_authToken <>", a_uuid),
    ("vercel deploy --prod --token <>", mixed),
    ("htpasswd -b /etc/nginx/.htpasswd alice <>", human),
    ("set -gx OPENWEATHER_API_KEY <>", hex32),
    ('setx MAPS_API_KEY "<>"', mixed),
    ("$pw = ConvertTo-SecureString '<>' -AsPlainText -Force", human),
    ("$env:SERVICE_TOKEN = '<>'", mixed),
    ("smbclient //files/share -U 'backup%<>'", human),
    ("rabbitmqctl add_user worker <>", mixed),
    ("gpg --batch --passphrase '<>' -d backup.gpg", phrase),
    ("mvn deploy -Dsonar.login=<>", hex40),
    ("zip -r -P <> out.zip reports/", human),
    ("sqlplus scott/<>@//db01:1521/orcl", mixed),
    ("http GET api.example.com/v1/me X-Auth-Key:<>", hex32),
    ("vault kv put secret/app db_pass=<>", human),
    # Configuration
    ("machine api.example.com\n  login ci\n  password <>\n", mixed),
    ("db01.internal:5432:orders:app:<>\n", human),
    ("requirepass <>\nmaxmemory 2gb\n", mixed),
    ("<server><id>nexus</id><username>ci</username><password><></password></server>", human),
    ('<add key="StripeSecret" value="<>" />', mixed),
    ("<key>APIKey</key>\n\t<string><></string>", hex32),
    ('<string name="maps_api_key"><></string>', mixed),
    ("env:\n  - name: DB_PASSWORD\n    value: <>\n", human),
    ('[{"Name": "SMTP_PASS", "Value": "<>"}]', mixed),
    ("ENV LICENSE_KEY <>\nRUN make", hex32),
    ('variable "db_password" {\n  type    = string\n  default = "<>"\n}', human),
    ("[Interface]\nPrivateKey = <>\nAddress = 10.8.0.2/24", in_base64(32)),
    ('network={\n  ssid="office"\n  psk="<>"\n}', human),
    ("users:\n- name: admin\n  user:\n    client-key-data: <>\n", in_base64(300)),
    ('{"auths": {"registry.example.com": {"auth": "<>"}}}', in_base64(24)),
    ("Server=db01;Database=app;User Id=sa;Pwd=<>;Encrypt=true", symbols),
    ("Endpoint=sb://bus.example.net/;SharedAccessKeyName=root;SharedAccessKey=<>", in_base64(32)),
    ("define( 'DB_PASSWORD', '<>' );", symbols),
    ("define('NONCE_SALT', '<>');", long),
    ("APP_KEY=base64:<>", in_base64(32)),
    ("secret_key_base: <>", chars(128, HEX)),
    ("POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-<>}", human),
    ("api_token: >-\n    <>\nregion: eu", long),
    ("signingKey=<>\nsigningKeyId=7F3A", long),
    ('storePassword "<>"\nkeyAlias "upload"', human),
    ("[remote]\ntype = sftp\nuser = backup\npass = <>\n", mixed),
    ("SENTRY_DSN=https://<>@o1234.ingest.example.io/55", hex32),
    ('MNEMONIC="<>"', lambda random: " ".join(phrase(random) for _ in range(3))),
    ("DEPLOYER_PK=0x<>", hex64),
    ("AZDO_PAT=<>", chars(52, "abcdefghijklmnopqrstuvwxyz234567")),
    ("RAILS_MASTER_KEY=<>", hex32),
    ("TOTP_SEED=<>", chars(32, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567")),
    ("snmp-server community <> RO", mixed),
    ("proxy_set_header X-Api-Key <>;", mixed),
    ("    12\tMAIL_PASSWORD=<>\n    13\tMAIL_PORT=587", symbols),
    ("-JWT_SIGNING_SECRET=changeme\n+JWT_SIGNING_SECRET=<>", long),
    # Code
    ('requests.get(url, auth=("svc-report", "<>"))', human),
    ('auth = HTTPBasicAuth("admin", "<>")', human),
    ('server.login("alerts@example.com", "<>")', human),
    ('DriverManager.getConnection(url, "app", "<>");', human),
    ('key = os.environ.get("WEATHER_API_KEY", "<>")', hex32),
    ("const secret = process.env.SESSION_SECRET || '<>';", mixed),
    ('os.environ["SEARCH_API_KEY"] = "<>"', mixed),
    ('const API_TOKEN: &str = "<>";', mixed),
    ('apiKey := "<>"', mixed),
    ('#define WIFI_PASSWORD "<>"', human),
    ('req.Header.Set("X-Api-Key", "<>")', mixed),
    ("'client_secret' => '<>',", mixed),
    ('dataSource.setPassword("<>");', human),
    ("jwt.sign(payload, '<>', { expiresIn: '1h' })", mixed),
    ("cipher = Fernet(b'<>')", lambda random: base64.urlsafe_b64encode(random.randbytes(32)).decode()),
    ('db, err := sql.Open("mysql", "app:<>@tcp(db01:3306)/orders")', mixed),
    ("await page.fill('#password', '<>');", human),
    ('SECRET_KEY = (\n    "<>"\n)', long),
    ("CREATE ROLE app WITH LOGIN PASSWORD '<>';", human),
    ("ALTER USER 'root'@'%' IDENTIFIED WITH caching_sha2_password BY '<>';", human),
    # Output
    ("> GET /v1/me HTTP/2\n> private-token: <>\n> accept: */*", mixed),
    ("< Set-Cookie: connect.sid=<>; Path=/; HttpOnly", long),
    ("Ocp-Apim-Subscription-Key: <>", hex32),
    ("Authorization: Splunk <>", a_uuid),
    ('GET /data/2.5/weather?q=Oslo&appid=<> HTTP/1.1" 200', hex32),
    ("https://files.example.net/a.csv?sv=2022-11-02&sp=r&sig=<>", long),
    ("https://eth-mainnet.g.alchemy.com/v2/<>", chars(32)),
    ("https://api.telegram.org/bot7012345678:AA<>/sendMessage", chars(33)),
    ("otpauth://totp/Example:alice?secret=<>&issuer=Example", chars(32, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567")),
    ("Unseal Key 1: <>\nUnseal Key 2: ...", in_base64(33)),
    ("[Note] A temporary password is generated for root@localhost: <>", symbols),
    ("Password for the elastic user (reset with `bin/reset`):\n  <>\n", chars(20)),
    ("Using generated security password: <>", a_uuid),
    ("Key                Value\n---                -----\nsecret_id          <>\nttl                1h", a_uuid),
    ("| service | user | password |\n|---|---|---|\n| grafana | admin | <> |", human),
    ("User name,Access key ID,Secret access key\nci,AKIA" + "X" * 16 + ",<>", in_base64(30)),
    ("\x1b[32mapi_key\x1b[0m: \x1b[33m<>\x1b[0m", mixed),
    ("Settings(debug=False, db_password='<>', port=8000)", human),
    ("Error: 401 Incorrect API key provided: <>. Check your settings.", long),
    ('{"keys": [{"keyName": "key1", "permissions": "FULL", "value": "<>"}]}', in_base64(64)),
    ('{"kty": "oct", "alg": "HS256", "k": "<>"}', chars(43)),
    ("root:$6$rounds=5000$saltsalt$<>:19700:0:99999:7:::", chars(86)),
    ("    service_role key: <>", long),
    ('{"db_password": {"sensitive": true, "type": "string", "value": "<>"}}', symbols),
    # What people type
    ("use this key for the weather api: <>", hex32),
    ("my password is <>, can you log in and check?", human),
    ("here's the token <> - don't commit it", long),
    ("login with admin / <>", human),
    ("The wifi password's <>", human),
    ("I changed the db password to <> yesterday", human),
    ("creds: deploy:<>", human),
    ("**API key:** `<>`", mixed),
    ("Passwort: <>", human),
    ("密码\uff1a<>", human),
    ("contraseña: <>", human),
    ("pw: <>", human),
    # Tokens with a provider's mark and nothing else around them
    ("gsk" + "_<>", chars(52)),
    ("xai" + "-<>", chars(80)),
    ("tvly" + "-dev-<>", chars(32)),
    ("lsv2" + "_pt_<>_0a1b2c3d4e", hex32),
    ("pcsk" + "_4Ab9Z_<>", chars(63)),
    ("sbp" + "_<>", hex40),
    ("ntn" + "_<>", chars(46)),
    ("tskey" + "-auth-kAb12CNTRL-<>", chars(32)),
    ("AGE-SECRET" + "-KEY-1<>", chars(58, "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L")),
    ("dckr" + "_pat_<>", chars(27)),
    ("whsec" + "_<>", chars(32)),
    ("GOCSPX" + "-<>", chars(28)),
    ("glsa" + "_<>_0a1b2c3d", chars(32)),
    ("ATATT3" + "xFfGF0<>", chars(170)),
    ("acme" + "_live_<>", chars(40)),
    ("nvapi" + "-<>", chars(64)),
]


def missed(masker_of, shapes=SHAPES, seed=0):
    """The shapes whose secret can still be read, as plain text or inside a record's JSON."""
    random, left = Random(seed), []
    for shape, draw in shapes:
        secret = draw(random)
        text = shape.replace("<>", secret)
        pieces = [secret[at : at + 6] for at in range(len(secret) - 5)]
        for form in (text, json.dumps({"stdout": text}, ensure_ascii=False)):
            if any(piece in masker_of().text(form) for piece in pieces):
                left.append(shape)
                break
    return left
