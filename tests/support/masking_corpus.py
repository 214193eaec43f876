"""Made-up secrets in the places where agents meet them, and ordinary data that resembles them.

The samples are model-written and model-labelled. Each secret is drawn from a seeded generator, so
none is spelt out here for a scanner to flag. Run this file to count misses and false alarms.
"""

import base64
import json
import random
import string
from typing import Any, NamedTuple

_noise = random.Random(14)
LETTERS_AND_DIGITS = string.ascii_letters + string.digits
URL_SAFE = LETTERS_AND_DIGITS + "-_"
CAPITALS = string.ascii_uppercase + string.digits
HEX = "0123456789abcdef"


class Sample(NamedTuple):
    value: Any
    secret: str = ""


def drawn(length, alphabet=LETTERS_AND_DIGITS):
    return "".join(_noise.choices(alphabet, k=length))


def blob(size, encode=base64.b64encode):
    return encode(_noise.randbytes(size)).decode()


def filled(form, secret):
    """*form* is any JSON data, with ``@@`` where the secret goes."""
    return Sample(json.loads(json.dumps(form).replace("@@", json.dumps(secret)[1:-1])), secret)


# A service's prefix, and the length and alphabet of what follows it.
SERVICES = {
    "OpenAI": ("sk-proj-", 156, URL_SAFE),
    "Anthropic": ("sk-ant-api03-", 95, URL_SAFE),
    "OpenRouter": ("sk-or-v1-", 64, HEX),
    "DeepSeek": ("sk-", 32, HEX),
    "Google": ("AIza", 35, URL_SAFE),
    "Hugging Face": ("hf_", 34, string.ascii_letters),
    "Groq": ("gsk_", 52),
    "xAI": ("xai-", 80),
    "Perplexity": ("pplx-", 48),
    "Replicate": ("r8_", 37),
    "NVIDIA": ("nvapi-", 64, URL_SAFE),
    "Cerebras": ("csk-", 48, string.ascii_lowercase + string.digits),
    "Fireworks": ("fw_", 24),
    "Pinecone": ("pcsk_", 70),
    "Tavily": ("tvly-dev-", 32),
    "Firecrawl": ("fc-", 32, HEX),
    "LangSmith": ("lsv2_pt_", 42, HEX),
    "ElevenLabs": ("sk_", 48, HEX),
    "AWS": ("AKIA", 16, CAPITALS),
    "AWS session": ("ASIA", 16, CAPITALS),
    "Google OAuth client": ("GOCSPX-", 28, URL_SAFE),
    "Google OAuth access": ("ya29.", 180, URL_SAFE),
    "Microsoft Entra": ("abc8Q~", 34, URL_SAFE + "~"),
    "Alibaba": ("LTAI", 20),
    "DigitalOcean": ("dop_v1_", 64, HEX),
    "Databricks": ("dapi", 32, HEX),
    "Supabase": ("sbp_", 40, HEX),
    "Vault": ("hvs.", 90, URL_SAFE),
    "Stripe": ("sk_live_", 99),
    "Stripe restricted": ("rk_live_", 99),
    "Stripe webhook": ("whsec_", 32),
    "Square": ("sq0atp-", 22, URL_SAFE),
    "Shopify": ("shpat_", 32, HEX),
    "GitHub": ("ghp_", 36),
    "GitHub fine-grained": ("github_pat_", 82),
    "GitLab": ("glpat-", 20, URL_SAFE),
    "Atlassian": ("ATATT3", 186, URL_SAFE),
    "npm": ("npm_", 36),
    "PyPI": ("pypi-", 150, URL_SAFE),
    "Docker": ("dckr_pat_", 27, URL_SAFE),
    "Slack": ("xoxb-", 50),
    "Slack webhook": ("https://hooks.slack.com/services/", 44),
    "Notion": ("ntn_", 46),
    "Linear": ("lin_api_", 40),
    "Grafana": ("glsa_", 41),
    "Grafana, older": ("eyJrIjoi", 90),
    "Teams webhook": ("https://acme.webhook.office.com/webhookb2/", 150, HEX),
    "Artifactory": ("AKCp", 69),
    "Facebook": ("EAAC", 180),
    "Cloudflare origin": (f"v1.0-{'5e' * 12}-", 146, HEX),
    "1Password secret key": ("A3-ASWWYB-798JRY-LJVD4-23DC2-86TVM-", 5, "ABCDEFGHJK23456789"),
    "OpenShift": ("sha256~", 43),
    "SonarQube": ("squ_", 40, HEX),
    "JWT in base64": ("ZXlKaGJHY2lP", 200),
}
BARE_PLACES = ("@@", "Use @@ for this.", "KEY_1=@@\n", '{"note": "first\\n@@"}', ["run", "@@"])

NAMES = """password passwd pwd passphrase DB_PASS client_secret clientSecret SECRET_KEY
SECRET_KEY_BASE aws_secret_access_key SecretAccessKey aws_session_token api_key apiKey X-API-KEY
x-goog-api-key Ocp-Apim-Subscription-Key token HF_TOKEN auth_token accessToken refresh_token
id_token PRIVATE-TOKEN private_key signing_key ENCRYPTION_KEY AccountKey credentials
spring.datasource.password OPENAI_API_KEY_2 MAPS_KEY"""
# Here ## is the name.
NAMED_PLACES = (
    {"##": "@@"},
    {"settings": {"##": ["@@"]}},
    [["Accept", "*/*"], ["##", "@@"]],
    {"env": [{"name": "##", "value": "@@"}]},
    "PORT=80\n##=@@\n",
    "\ufeff##=@@\r\nPORT=80\r\n",
    'export ##="@@"',
    "db:\n  ##: @@\n  port: 5432\n",
    "[default]\n## = @@\n",
    '## = "@@"',
    "connect(host, ##='@@')",
    'const config = { ##: "@@" };',
    '{"##": "@@"}',
    json.dumps({"arguments": json.dumps({"##": "@@"})}),
    "{'##': '@@'}",
    "<##>@@</##>",
    "GET / HTTP/1.1\r\n##: @@\r\n",
    "https://a.example/b?x=1&##=@@&y=2",
    "tool --##=@@ --verbose",
    "env:\n- name: ##\n  value: @@\n",
)

PASSWORDS = (
    "hunter2",
    "Summer2026!",
    "p@ss/w0rd#1",
    "swordfish",
    "482913",
    "pässwört9",
    "x7$Kq(2v",
)
PASSWORD_PLACES = (
    {"password": "@@"},
    {"secret": {"value": "@@", "type": "text"}},
    "DB_PASSWORD=@@",
    "password: @@\n",
    "password = @@\n",
    'password = "@@"',
    "User(name='a', password='@@')",
    "host=db user=app password=@@ sslmode=require",
    "Server=db;User Id=sa;Password=@@;Encrypt=true",
    'os.environ["DB_PASSWORD"] = "@@"',
    'password: str = "@@"',
    "docker run -e POSTGRES_PASSWORD=@@ postgres",
    "curl -u admin:@@ https://a.example",
)

OTHER_PLACES = (
    "Authorization: Bearer @@",
    "curl -H 'Authorization: Token @@' https://a.example",
    "Proxy-Authorization: Basic @@",
    "Cookie: theme=dark; session=@@",
    "Set-Cookie: sid=@@; Path=/; HttpOnly",
    {"cookies": [{"name": "sid", "value": "@@", "domain": "a.example"}]},
    "postgresql://app:@@@db:5432/shop",
    "mongodb+srv://app:@@@cluster.example/?retryWrites=true",
    "https://@@@git.example/a/b.git",
    "jdbc:mysql://db/shop?user=app&password=@@",
    "https://a.example/b?sv=2024-11-04&sp=r&sig=@@",
    "https://a.example/b?X-Amz-Expires=60&X-Amz-Signature=@@",
    "https://a.example/b?X-Goog-Signature=@@",
    "https://a.example/maps?key=@@",
    "Endpoint=sb://a.example/;SharedAccessKeyName=root;SharedAccessKey=@@",
    "//packages.example/:_authToken=@@",
    '{"auths": {"a.example": {"auth": "@@"}}}',
    "users:\n- user:\n    client-key-data: @@\n",
    "machine a.example login me password @@",
    "CREATE USER app WITH PASSWORD '@@';",
    "tool login --token @@",
    "mysql -u root -p@@ shop",
    'os.getenv("API_KEY", "@@")',
    'os.environ.setdefault("API_KEY", "@@")',
    'apiKey: process.env.API_KEY || "@@"',
    'request.setHeader("X-Api-Key", "@@");',
    "define('DB_PASSWORD', '@@');",
    '<add key="ApiKey" value="@@" />',
    "ENV API_KEY @@",
    "My password is @@.",
    "Your API key is @@",
    "API key: @@",
    "**Token:** `@@`",
    "db:5432:shop:app:@@",
    "user,password\nann,@@\n",
    "Paste @@ into the form.",
)


def _private_keys():
    for kind in ("", "RSA ", "EC ", "OPENSSH ", "ENCRYPTED "):
        lines, label = [blob(48) for _ in range(4)], f"{kind}PRIVATE" + " KEY-----"
        text = "\n".join([f"-----BEGIN {label}", *lines, f"-----END {label}\n"])
        numbered = "".join(f"{n:6}\t{line}\n" for n, line in enumerate(text.splitlines(), 1))
        for form in (text, text.replace("\n", "\r\n"), json.dumps([text]), numbered, text[:-60]):
            yield Sample(form, lines[2])


def _named(name, place):
    form = json.loads(json.dumps(place).replace("##", name))
    return filled(form, drawn(32, _noise.choice([LETTERS_AND_DIGITS, HEX, URL_SAFE])))


def _of_service(place, prefix, *body):
    secret = drawn(*body)
    return Sample(filled(place, prefix + secret).value, secret)


SECRETS = {
    "keys of services, under no name": [
        _of_service(place, *service) for service in SERVICES.values() for place in BARE_PLACES
    ],
    "random values under a name": [
        _named(name, place) for name in NAMES.split() for place in NAMED_PLACES
    ],
    "passwords that people choose": [
        filled(place, password) for password in PASSWORDS for place in PASSWORD_PLACES
    ],
    "private keys": list(_private_keys()),
    "headers, URLs, commands and sentences": [filled(place, drawn(32)) for place in OTHER_PLACES],
}

CODE = r"""
client = OpenAI(api_key=api_key)
client = OpenAI(api_key=os.environ["OPENAI_API_KEY"])
api_key = os.getenv("API_KEY")
api_key = os.getenv("API_KEY", "")
token = os.environ.get("GITHUB_TOKEN", "missing")
self.password = password
password = getpass.getpass("Password: ")
password = input("Enter your password: ").strip() + "\n"
def login(user: str, password: str, token: str | None = None) -> Token:
    password: SecretStr
    api_key: Optional[str] = None
if password == confirmation:
if not token: return
for token in tokens: print(token)
token = tokens[index + 1]
token = next_token
token = self.lexer.next()
secret = base64.b64decode(encoded)
private_key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
headers = {"Authorization": f"Bearer {token}"}
headers["Authorization"] = "Bearer " + token
url = f"postgresql://{user}:{password}@{host}/{name}"
url = f"https://a.example/?api_key={key}"
print("password: " + password + "!")
logger.info("token=%s", token)
fields = ["username", "password", "email"]
pairs = [("password", "confirm_password"), ("token", "expires_at")]
PASSWORD_MIN_LENGTH = 12
max_tokens=1024, eos_token="</s>", pad_token="<pad>"
sorted(rows, key=lambda row: row.id)
cache_key = "user:42:profile"
const token = await getToken();
const apiKey = process.env.API_KEY;
fetch(url, { credentials: "same-origin", headers: { Authorization: `Bearer ${token}` } })
interface User { password: string; token?: string }
<input type="password" name="password" placeholder="Password">
<label>Password:</label>
Password string `json:"password"`
token, err := auth.Token(ctx)
let secret: Vec<u8> = Vec::new();
private String password;
this.apiKey = builder.apiKey;
password VARCHAR(255) NOT NULL,
UPDATE users SET password = ? WHERE id = ?
UPDATE users SET password = $1 WHERE id = $2
OPENAI_API_KEY=your-api-key-here
API_KEY=<your key>
DB_PASSWORD=
DB_PASSWORD=${DB_PASSWORD}
password: ${DB_PASSWORD:-}
token: ${{ secrets.GITHUB_TOKEN }}
password: "{{ vault_db_password }}"
id-token: write
secretName: tls-certificate
export TOKEN=$(cat token.txt)
curl -H "Authorization: Bearer $TOKEN" https://a.example
docker run -u 1000:1000 image
from hf_hub_download_helpers_and_utilities import load
npm_config_cache_directory_location=/tmp/npm
pip install sk-learn-is-a-library-for-models
auth = HTTPBasicAuth(user, password)
auth=("user", password)
"password": "Mot de passe",
TOKEN = "identifier"
SECRET = "secret"
""".strip("\n").splitlines()

PROSE = """
Never share your password or API key.
The secret: patience and good butter.
Here is the secret: add the salt last.
Secret: 100 ways to save on travel
Password: at least twelve characters, with a digit.
Forgot your password? Reset it here.
Your password is incorrect.
The password is case-sensitive.
Your password expires in 30 days.
Change the password 90 days after it was set.
Your API key is invalid or has expired.
Pay the bearer 100000 dollars.
The bearer of bad news uses Bearer authentication.
These are bearer instruments, payable on demand.
A key starts with -----BEGIN PRIVATE KEY----- and you should never share one.
Authorization: required for all endpoints.
Prior authorization: approved on 3 May.
Prior authorization: PA-20931
Cookie: a small file that a site stores in your browser.
Fortune cookie: you will travel far.
Token: the smallest unit of text that a model reads.
Each token costs 0.002 cents, and the limit is 128000 tokens.
Key: C major. Pass: 12 of 14.
The key: keep going.
api_key: The API key to use for requests.
:param password: the user's password
Credentials: MD, PhD, board-certified in 2019
Signature: Jane
First pass: 2026-01-03
Victoria's Secret: quarterly results
The task-list-for-the-coming-fortnight is attached.
ASIA PACIFIC REVENUE ROSE, and so did ASIAPACIFICREVENUE.
See https://a.example/docs?page=2&sort_key=created_at#token
Write to ssh://git@host:22/x or http://localhost:8080/a@b
Commit 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b fixes the token refresh.
Das Passwort muss geändert werden. 密码必须更改。
""".strip().splitlines()

DATA = [
    {"prior_authorization": {"status": "approved", "reason": "medically necessary", "days": 120}},
    {"authorization": {"status": "pending", "amount": 4200, "currency": "usd"}},
    {"has_password": 1, "password_set": True, "password": None, "api_key": ""},
    {"has_password": "yes", "requires_authorization": "no"},
    {"max_tokens": 4096, "total_tokens": 18233, "token_count": 12, "tokens": ["a", "b2"]},
    {"logprobs": [{"token": word, "logprob": -0.1} for word in ("the", " password", "2026", "\n")]},
    {"token": "internationalization", "bytes": [105, 110]},
    {"token": "<|endoftext|>", "eos_token": "<|im_end|>", "bos_token": "<s>"},
    {"token": "USDC", "amount": 1500},
    {"token": "0x" + drawn(40, HEX)},
    *({name: drawn(40)} for name in ("next_page_token", "nextPageToken", "NextToken", "syncToken")),
    *({name: drawn(32, HEX)} for name in ("idempotency_key", "cache_key", "public_key", "etag")),
    {"ContinuationToken": blob(60), "Key": "reports/2026/01/a1b2c3d4.csv"},
    {"key": "PROJ-1234", "fields": {"summary": "Reset password: link expired"}},
    {"key": drawn(32, HEX), "value": 3},
    {"properties": {"password": {"type": "string", "minLength": 8, "description": "The password"}}},
    {"properties": {"api_key": {"anyOf": [{"type": "string"}, {"type": "null"}], "title": "Key"}}},
    {"properties": {"token": {"type": "string", "description": "A token from /login"}}},
    {"required": ["username", "password"], "columns": ["password", "created_at"]},
    {"securitySchemes": {"ApiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"}}},
    {"errors": {"password": ["This field is required."]}},
    {"errors": {"password": "Too short"}},
    {"secret": False, "secretary": "Ann", "password_hint": "first pet", "author": "Bo"},
    {"secret": {"secretName": "tls-certificate", "defaultMode": 420}},
    {"auth": "oauth2", "credentials": "include", "pass": 12, "pwd": "/srv/App2/current"},
    {"cookie": "chocolate chip"},
    {"api_key": "${OPENAI_API_KEY}", "password": "********"},
    {"id": "call_" + drawn(24), "tool_use_id": "toolu_01" + drawn(22), "fingerprint": drawn(10)},
    {"type": "thinking", "signature": blob(600)},
    {"thoughtSignature": blob(600)},
    {"url": "https://a.example/items?pageToken=" + drawn(40)},
    {"publishable_key": "pk_live_" + drawn(24)},
    {"integrity": "sha512-" + blob(64), "uuid": "0b9e7c1e-5f0a-4a51-9d2e-6c3b8f7a1d42"},
]

ORDINARY = {
    "code and settings": [Sample(line) for line in CODE],
    "prose": [Sample(line) for line in PROSE],
    "JSON": [Sample(form) for value in DATA for form in (value, json.dumps(value))],
    "base64, with a key's prefix inside": [
        Sample(blob(300, encode) + sign + prefix + blob(300, encode))
        for encode, sign in ((base64.b64encode, "/"), (base64.urlsafe_b64encode, "-"))
        for prefix in ("AKIA", "AIza", "ATBB", "dapi", "sk-", "hf_", "ghp_", "xoxb-", "r8_")
        if sign == "-" or prefix.isalpha()
    ],
}


def stored(value):
    from tracebus.recorder import resolve_masking
    from tracebus.values import freeze

    return json.loads(bytes(freeze(value, resolve_masking(True))))


def is_missed(sample):
    """Eight characters of a secret count as all of it."""
    text, secret = json.dumps(stored(sample.value), ensure_ascii=False), sample.secret
    return any(secret[start : start + 8] in text for start in range(max(len(secret) - 7, 1)))


def is_false_alarm(sample):
    return stored(sample.value) != sample.value


def faults():
    """For each kind of sample: how many there are, and those that masking gets wrong."""
    return {
        kind: (len(samples), [sample.value for sample in samples if is_wrong(sample)])
        for kinds, is_wrong in ((SECRETS, is_missed), (ORDINARY, is_false_alarm))
        for kind, samples in kinds.items()
    }


if __name__ == "__main__":
    for kind, (count, wrong) in faults().items():
        print(f"{kind}: {len(wrong)} of {count} {'missed' if kind in SECRETS else 'changed'}")
        for value in wrong:
            print(f"    {stored(value)!r:.150}")
