use super::*;

fn of_file(name: &str, text: &str) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.add_file(name, text);
    secrets
}

#[test]
fn only_the_secret_part_of_a_variable_is_masked() {
    for (name, value, shown) in [
        ("DEPLOY_TOKEN", "t0ps3cret", "[redacted]"),
        ("PGPASSWORD", "correct horse b4t", "[redacted]"),
        ("db_pass", "hunter22", "[redacted]"),
        ("dbPass", "swordfish", "[redacted]"),
        ("SMTPPASS", "swordfish", "[redacted]"),
        ("API_KEY_STAGING", "open-sesame", "[redacted]"),
        ("TOKEN", "open-sesame", "[redacted]"),
        ("AUTH_CODE", "x7Kq2m", "[redacted]"),
        ("STORAGE_KEY", "q8Zr+1x/Vw==", "[redacted]"),
        ("MNEMONIC", "ladder wool orbit", "[redacted]"),
        ("API_KEY", "${API_KEY:-hunter22}", "${API_KEY:-[redacted]}"),
        ("apiKey", "/+base64/Like==", "[redacted]"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/T0/B0/abc", "[redacted]"),
        ("STRIPE", "sk_live_0123456789abcdef", "[redacted]"),
        ("DATABASE_URL", "postgres://app:p%40ss-w0rd@db/app", "postgres://app:[redacted]@db/app"),
        ("REMOTE", "https://0123456789abcdef0123@git.example", "https://[redacted]@git.example"),
        (
            "FEED",
            "https://a.example/?page=1&token=abc123",
            "https://a.example/?page=1&token=[redacted]",
        ),
        ("DB", "Server=db.example;Password=hunter22", "Server=db.example;Password=[redacted]"),
        (
            "CONFIG",
            r#"{"user":"martha","secret":"hunter22"}"#,
            r#"{"user":"martha","secret":"[redacted]"}"#,
        ),
    ] {
        let mut secrets = Secrets::default();
        secrets.add_named(name, value);
        assert_eq!(secrets.mask(value), shown, "{name}");
    }
}

#[test]
fn ordinary_values_stay_readable() {
    for (name, value) in [
        ("NODE_ENV", "production"),
        ("GIT_AUTHOR_NAME", "Ada Lovelace"),
        ("AUTHOR", "Ada Lovelace"),
        ("MAX_TOKENS", "100000"),
        ("TOKENIZERS_PARALLELISM", "disabled-now"),
        ("NEXTAUTH_URL", "http://localhost:3000"),
        ("AUTH_PROVIDER", "github"),
        ("JWT_TOKEN_EXPIRES_IN", "30 days"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/keys/app.json"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("DATABASE_URL", "postgres://postgres:postgres@localhost:5432/app"),
        ("REMOTE", "ssh://git@git.example:2222/team/auth.git"),
        ("API_KEY", "your-key-here"),
        ("API_KEY", "${OTHER_KEY}"),
        ("API_KEY", "[redacted]"),
        ("API_KEY", "$OTHER_KEY"),
        ("password", "{{ .Values.password }}"),
        ("AUTH_STRATEGY", "session"),
        ("SESSION_COOKIE_SAMESITE", "Strict"),
        ("AUTH_USER_MODEL", "accounts.User"),
        ("TOKEN_HEADER", "Authorization"),
        ("OPENAI_MAX_TOKENS", "128000"),
        ("SORT_KEY", "created_at"),
        ("key", "Environment"),
        ("authDomain", "app1234.example"),
        ("VALKEY_IMAGE", "valkey:8.1-alpine3"),
        ("IMAGE", "auth-service:latest"),
        ("AUTH_CALLBACK", "http://localhost:3000/api/auth/callback"),
        ("WEBHOOK_URL", "http://localhost:5678/"),
        ("TLS_KEY", "certs/server.key"),
        ("SSH_KEY", "/run/secrets/deploy"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "service-account.json"),
        ("RABBITMQ_PASSWORD", "rabbitmq"),
        ("DATABASE_URL", "postgres://bookshop:bookshop@db/app"),
        ("PIN_SECRET", "12345"),
        ("PWD", "/home/sandbox"),
    ] {
        let mut secrets = Secrets::default();
        secrets.add_named(name, value);
        assert!(secrets.is_empty(), "{name}={value}");
    }
}

#[test]
fn each_kind_of_file_gives_its_secrets_and_no_more() {
    let key = "-----BEGIN PRIVATE KEY-----\r\nMIIEvQIBADANBgkq\r\nhkiG9w0BAQEFAASC\r\n-----END PRIVATE KEY-----";
    let key_shown = "-----BEGIN PRIVATE KEY-----\r\n[redacted]\r\n-----END PRIVATE KEY-----";
    for (name, text, shown) in [
        (
            ".env",
            "PORT=300000\r\nexport API_KEY='a b c d'\r\n",
            "PORT=300000\r\nexport API_KEY='[redacted]'\r\n",
        ),
        (".env", "TOKEN=abc123 # from the portal", "TOKEN=[redacted] # from the portal"),
        (".env", "# Auth: Supabase", "# Auth: Supabase"),
        (
            ".env",
            "DB_USER=bookshop\nDB_PASSWORD=bookshop",
            "DB_USER=bookshop\nDB_PASSWORD=bookshop",
        ),
        (".env", "TOKEN=abc123\t# from the portal", "TOKEN=[redacted]\t# from the portal"),
        (".env", "SECRET='my application' # application", "SECRET='[redacted]' # application"),
        (".env", "# SECRET = \"ab\\\"cdef\"", "# SECRET = \"[redacted]\""),
        (".env", "# The key for payments: ask around", "# The key for payments: ask around"),
        (
            ".npmrc",
            "//npm.example:8080/:_authToken=npm_abcdef",
            "//npm.example:8080/:_authToken=[redacted]",
        ),
        (
            "config",
            "\turl = https://ada:hunter22@git.example/a",
            "\turl = https://ada:[redacted]@git.example/a",
        ),
        (
            "config",
            "[url \"https://x:hunter22@git.example/\"]",
            "[url \"https://x:[redacted]@git.example/\"]",
        ),
        (
            "config",
            "\textraheader = AUTHORIZATION: basic eDp5enl6eXo=",
            "\textraheader = AUTHORIZATION: basic [redacted]",
        ),
        (
            "secrets.json",
            "{\n \"client_secret\": \"ab=cdef\",\n \"n\": 1\n}",
            "{\n \"client_secret\": \"[redacted]\",\n \"n\": 1\n}",
        ),
        (
            ".netrc",
            "machine a.example login martha password hunter22",
            "machine a.example login martha password [redacted]",
        ),
        (".pgpass", "db.example:5432:*:martha:hun:ter22", "db.example:5432:*:martha:[redacted]"),
        ("master.key", "0123456789abcdef\n", "[redacted]\n"),
        ("id_rsa", key, key_shown),
        (
            "ca.pem",
            &key.replace("PRIVATE KEY", "CERTIFICATE"),
            &key.replace("PRIVATE KEY", "CERTIFICATE"),
        ),
    ] {
        assert_eq!(of_file(name, text).mask(text), shown, "{name}");
    }
    assert_eq!(of_file("id_rsa", key).mask("2\tMIIEvQIBADANBgkq\n3"), "2\t[redacted]\n3");
}

#[test]
fn a_secret_is_masked_as_programs_encode_it() {
    let secrets = of_file(".env", "KEY='op/en\"sesame'");
    let printed = r#"op/en"sesame "op/en\"sesame" ?k=op%2Fen%22sesame b3AvZW4ic2VzYW1lCg=="#;
    assert_eq!(secrets.mask(printed), r#"[redacted] "[redacted]" ?k=[redacted] [redacted]Cg=="#);

    let secrets = of_file(".env", "PASSWORD='pa$$-0123456789'");
    assert_eq!(secrets.mask(r#"declare -x A="pa\$\$-0123456789""#), r#"declare -x A="[redacted]""#);
    for user in ["al", "ada", "anna"] {
        let header = BASE64_STANDARD.encode(format!("{user}:pa$$-0123456789"));
        assert!(secrets.mask(&header).replace(MASK, "").len() <= 12, "{user}");
    }
}

#[test]
fn hundreds_of_private_keys_leave_room_for_a_token() {
    let mut secrets = Secrets::default();
    for key in 0..400 {
        let lines: String = (0..26).map(|line| format!("{key:032}{line:032}\n")).collect();
        secrets.add_file("test.pem", &format!("-----BEGIN PRIVATE KEY-----\n{lines}-----END"));
    }
    let token = "t0ken-".repeat(20);
    secrets.add_named("TOKEN", &token);
    assert_eq!(secrets.mask(&token), MASK);
}

#[test]
fn no_cut_leaves_six_bytes_of_a_secret() {
    let (secret, secrets) = ("0123456789abcdéfghij", of_file(".env", "KEY=0123456789abcdéfghij"));
    for (at, _) in secret.char_indices() {
        let (start, end) = secret.split_at(at);
        let shown = |part: &'static str| if part.len() < SHORTEST { part } else { MASK };
        let (text, cut) = (format!("a {start}|{end} z"), 2 + at);
        let masked = secrets.mask_around_cuts(&text, &[cut, cut + 1]);
        assert_eq!(masked, format!("a {}|{} z", shown(start), shown(end)));
    }
}

#[test]
fn a_stream_is_masked_alike_however_it_arrives() {
    let secrets = of_file(".env", "A_KEY=abcdefab\nB_KEY=abcdefabxyz\nC_KEY=fabulous");
    let text = "abcdefab abcdefabxyz abcdefabx fabulous fab.";
    for size in 1..text.len() {
        let (mut shown, mut held) = (String::new(), String::new());
        for chunk in text.as_bytes().chunks(size) {
            held += str::from_utf8(chunk).unwrap();
            let ready = held.len() - secrets.unfinished(held.as_bytes());
            shown += &secrets.mask(held.drain(..ready).as_str());
        }
        assert_eq!(
            shown, "[redacted] [redacted] [redacted]x [redacted] fab.",
            "in chunks of {size}"
        );
    }
}

#[test]
fn a_set_that_was_copied_earlier_masks_the_latest_values_of_a_rotating_secret() {
    let (key, mut provider) = (RotatingSecret::default(), Secrets::default());
    provider.follow(&key);
    let mut secrets = of_file(".env", "API_KEY=t0ps3cret");
    secrets.extend(&provider);
    (10..=26).for_each(|number| key.set(&format!("k3y-{number}-x7Kq")));
    assert_eq!(
        secrets.mask("k3y-26-x7Kq t0ps3cret k3y-11-x7Kq k3y-10-x7Kq"),
        "[redacted] [redacted] [redacted] k3y-10-x7Kq"
    );
    assert_eq!(secrets.unfinished(b"it is k3y-26"), 6);
}

mod fuzz {
    use outboard_fuzz::Target;

    use super::*;

    #[test]
    fn any_file_can_be_learnt_from_and_then_masked() {
        let seeds: [&[u8]; 2] = [
            "export A_KEY=\"é1\\n23456\" # b\nURL=a://u:p%41ssword@h/?token=abcdef;x".as_bytes(),
            b"-----BEGIN PRIVATE KEY-----\n0123456789abcdef\n-----END\n//h/:_auth='1234567",
        ];
        Target::new(seeds).run(|bytes| {
            let text = String::from_utf8_lossy(bytes);
            let secrets = of_file(".env", &text);
            let cut = text.floor_char_boundary(text.len() / 2);
            assert!(secrets.mask_around_cuts(&text, &[cut]).len() <= 2 * text.len());
            assert_eq!(secrets.are_in(&text), secrets.mask(&text) != text);
        });
    }
}
