"""The PHP extension, from the command line."""

import json

import pytest
from harness import ROOT, eventually
from harness.php import SCRIPTS, php_options, run_php, standing

CONFIG = """
prices = { models = ( { name = "house"; input = "$1/1M"; output = "$2/1M"; } ); };
plans = ( { name = "pro"; limits = ( { quota = "$5/month"; name = "budget"; } ); } );
user = { limits = ( { concurrent = 1; }, { quota = "10K tokens/month"; } ); };
ip = { limits = ( { rate = "2/day"; } ); };
channel = { keys = ( { key = "a"; group = "g"; }, { key = "b"; group = "g"; } ); };
"""
PRELUDE = """
function say(...$values) { echo json_encode($values), "\\n"; }
function thrown($call) { try { $call(); } catch (Throwable $e) { return get_class($e); } }
function hold($user = 'ann') {
    return (new Slotgate\\Gate())->acquire(user: $user, input_tokens: 60, output_tokens: 40);
}
$gate = new Slotgate\\Gate();
"""


@pytest.fixture
def php(daemon):
    """Runs code that has $gate, and returns the arguments of each call of say()."""
    options = php_options()
    daemon.start(CONFIG)

    def run(code, status=0):
        script = daemon.folder / "script.php"
        script.write_text(f"<?php {PRELUDE}{code}")
        output, run.log = run_php(daemon, script, options=options, status=status)
        return [json.loads(line) for line in output.splitlines()]

    return run


def test_a_decision_and_its_http_form(php):
    [[first], [refused, status, headers, body, truth]] = php("""
        say($gate->check(ip: '192.0.2.1', model: 'm' . rand(1, 1)));
        $gate->check(ip: '192.0.2.1');
        $no = $gate->check(ip: '192.0.2.1');
        say($no, $no->status(), $no->headers(), json_decode($no->body()),
            [(bool) $no, !$gate->check(), isset($no->model), isset($no->retry_after)]);
    """)
    admitted = {"allowed": True, "reason": None, "retry_after": None, "model": "m1", "remaining": 1}
    assert first.items() >= admitted.items()
    assert refused.items() >= {"allowed": False, "reason": "rate", "tier": "ip", "limit": 2}.items()
    assert refused["retry_after"] == pytest.approx(43200, abs=60)
    assert (status, headers["X-RateLimit-Limit"]) == (429, "2")
    assert body["error"]["code"] == "rate_limit_exceeded"
    assert truth == [False, False, False, True]


def test_objects_cannot_be_changed_copied_or_forged(php):
    assert php("""
        $d = $gate->check();
        $before = (array) $d;
        $before['allowed'] = false;
        say(...array_map('thrown', [
            fn () => $d->allowed = false, fn () => $d->other = 1, fn () => $d->limit++,
            fn () => $d->quota['used'] = 1, function () use ($d) { unset($d->allowed); },
            fn () => $d->alowed, fn () => clone hold(), fn () => new Slotgate\\Lease(),
            fn () => new Slotgate\\Decision(), fn () => $gate->__construct(),
        ]));
        say(thrown(fn () => serialize($gate)), get_object_vars($d)['allowed']);
    """) == [["Error"] * 10, ["Exception", True]]


def test_errors_have_classes_and_count_nothing(php, daemon):
    [classes] = php("""
        say(...array_map('thrown', [
            fn () => $gate->check(ip: 'nowhere'), fn () => $gate->check(requests: 0),
            fn () => $gate->check(input_tokens: -1), fn () => $gate->check(priority: 'high'),
            fn () => $gate->acquire(wait: -1), fn () => $gate->acquire(ttl: NAN),
            fn () => $gate->acquire(ttl: 0), fn () => $gate->consume(['output_tokens' => 7]),
            fn () => $gate->consume(input_tokens: 1, cache_read_tokens: 2),
            fn () => $gate->consume(user: 'ann'), fn () => $gate->consume(['id' => 1], user: 'ann'),
            fn () => $gate->consume(['input_tokens' => '7'], user: 'ann'),
            fn () => $gate->consume(['input_tokens' => 7], input_tokens: 7, user: 'ann'),
            ...array_map(fn ($cost) => fn () => $gate->check(cost: $cost),
                         ['', '.', '-1', '1e-5', '1,5', "1\\0", '1000000000']),
            fn () => $gate->check(user: 1, user_plan: 'gold'), fn () => $gate->check(group: 'x'),
            fn () => $gate->acquire(user: 1, user_plan: 'pro', model: 'new', input_tokens: 1),
            fn () => new Slotgate\\Gate(__DIR__ . '/none.sock'),
            fn () => (new Slotgate\\Admin(__DIR__ . '/none.sock'))->status(),
        ]));
    """)
    others = ["UnknownPlan", "UnknownGroup", "NoPrice", "NoSegment", "NoDaemon"]
    assert classes == [f"Slotgate\\{name}" for name in ["InvalidArgument"] * 20 + others]
    assert daemon.json("status")["admitted"] == 0


def test_a_stack_trace_has_no_token(php):
    php("$gate->check(ip: 'nowhere', token: 'sk-secret');", status=255)
    assert "Gate->check('nowhere'" in php.log and "sk-secret" not in php.log


def test_the_manuals_describe_a_peer_with_no_address_and_a_trace(php):
    manual = (ROOT / "docs/php.md").read_text()
    example = manual[manual.index("use Slotgate\\Lease;") : manual.index("$app->add(")]
    [statuses, [trace]] = php(f"""
        require '{SCRIPTS}/frameworks.php';
        {example}
        $admit = fn ($guard, $body) => $guard->admit(
            new Nyholm\\Psr7\\ServerRequest('POST', '/', body: $body),
            null, ['192.0.2.1'], ['Bearer sk-secret'], [],
        );
        say(...array_map(fn ($body) => ((array) $admit($guard, $body))['status'] ?? 200,
                         ['{{"model": "house"}}', '{{', '"a"', '{{}}', '{{"model": []}}']));
        try {{
            $admit(new Guard(fn ($request, $caller) => oops()), '');
        }} catch (Error $error) {{
            say($error . print_r($error->getTrace(), true));
        }}
    """)
    assert statuses == [200, 400, 400, 400, 400]
    assert "Caller" in trace and "sk-secret" not in trace
    assert php.log.count("skipping the IP tier") == 1


def test_money_is_a_decimal_string(php):
    assert php("""
        foreach (['1.5', '$0.000000001', '.0000000015', '0'] as $cost) {
            $gate->acquire(user: 42, user_plan: 'pro', cost: '1')->settle(cost: $cost);
            $d = $gate->check(user: '42', cost: '0');
            say($d->unit, $d->limit, $d->remaining, $d->limit_name);
        }
    """) == [
        ["usd", "5.00", left, "budget"]
        for left in ("3.50", "3.499999999", "3.499999997", "3.499999997")
    ]


def test_each_providers_usage_as_an_array_or_an_object(php, daemon):
    usages = [
        {"prompt_tokens": 70, "completion_tokens": 30, "prompt_tokens_details": None},
        {"input_tokens": 70, "output_tokens": 30, "input_tokens_details": {"cached_tokens": 20}},
        {"input_tokens": 50, "output_tokens": 30, "cache_read_input_tokens": 20},
        {"promptTokenCount": 70, "candidatesTokenCount": 20, "thoughtsTokenCount": 10},
    ]
    php(f"""
        class Magic {{
            function __construct(private array $fields) {{}}
            function __isset($name) {{ return isset($this->fields[$name]); }}
            function __get($name) {{ return $this->fields[$name]; }}
        }}
        $json = '{json.dumps(usages)}';
        $arrays = json_decode($json, true);
        $magic = array_map(fn ($fields) => new Magic($fields), $arrays);
        foreach ([...$arrays, ...json_decode($json), ...$magic] as $usage) {{
            hold()->settle($usage, durable: true);
            $gate->consume($usage, user: 'ann');
        }}
    """)
    assert standing(daemon) == (0, 4 * 3 * 2 * 100, 0)


@pytest.mark.parametrize(
    ("code", "tokens"),
    [
        ("hold();", 100),
        ("function f() { $lease = hold(); exit; } f();", 100),
        ("function f() { $lease = hold(); yield; } f()->current();", 100),
        ("function f() { $lease = hold(); throw new Exception(); } thrown('f');", 0),
        ("function f() { $l = hold(); $l->update(output_tokens: 7); oops(); } thrown('f');", 67),
        ("$l = hold(); $l->update(input_tokens: 5); $l->update(['output_tokens' => 2]);", 7),
        ("function f() { $l = hold(); $l->renew(); oops(); } thrown('f');", 0),
        ("$l = hold(); thrown(fn () => $l->settle('x')); $l->abandon(failed: true);", 100),
        ("function f() { $l = hold(); $l->update(); oops(); } thrown('f');", 100),
        ("function f() { $l = hold(); $l->settle(null); } thrown('f');", 100),
        ("$l = hold(); $l->abandon(); $l->abandon(); $l->settle(input_tokens: 9);", 9),
    ],
)
def test_a_lease_ends_with_its_last_reference(php, daemon, code, tokens):
    php(code)
    eventually(lambda: standing(daemon) == (0, tokens, 0))


def test_a_forked_child_leaves_its_parents_lease(php, daemon):
    assert php("""
        $lease = hold();
        $cancel = fn () => say(thrown($lease->cancel(...)), $lease->open);
        foreach ([fn () => null, fn () => oops(), $lease->abandon(...), $cancel] as $ending) {
            pcntl_fork() ? pcntl_wait($status) : exit($ending());
        }
        say($gate->check(user: 'ann')->reason);
        $lease->settle(input_tokens: 9);
    """) == [["Slotgate\\LeaseClosed", False], ["concurrency"]]
    assert standing(daemon) == (0, 9, 0)


def test_waiting_refusals_and_rerouting(php):
    [[reason, waited], [first, second, refusal, model], [ended, is_open]] = php("""
        $held = hold();
        $began = hrtime(true);
        try {
            $gate->acquire(user: 'ann', wait: 0.1);
        } catch (Slotgate\\Refused $refused) {
            say($refused->decision->reason, (hrtime(true) - $began) / 1e9);
        }
        $lease = $gate->acquire(group: 'g', model: 'house');
        $gate->cooldown($first = $lease->channel, 30);
        $lease->reroute();
        say($first, $lease->channel, thrown(fn () => $lease->reroute($first)), $lease->model);
        $lease->cancel();
        say(thrown($lease->cancel(...)), $lease->open);
    """)
    assert reason == "concurrency" and waited >= 0.09
    assert ({first, second}, refusal, model) == ({"a", "b"}, "Slotgate\\Refused", "house")
    assert (ended, is_open) == ("Slotgate\\LeaseClosed", False)


def test_admin_calls(php, daemon):
    [[usage, price, blocked, errors]] = php("""
        $admin = $gate->admin();
        $admin->set('user', 7, limits: [['quota' => '$2/month'], ['rate' => '9/s', 'shadow' => true]]);
        $admin->topup('user', 7, '$0.50', reason: 'goodwill');
        $admin->block('ip', '192.0.2.1', duration_ms: 60_000);
        say($admin->usage('user', 7), $admin->call('price', model: 'house', input_tokens: 1500),
            $gate->check(ip: '192.0.2.1')->status(), array_map('thrown', [
                fn () => $admin->status(colour: 'red'), fn () => $admin->status(1),
                fn () => $admin->set('user', 7, limits: ['rate' => '1/s']),
                fn () => $admin->set('user', 7, limits: '1/s'), fn () => $admin->usage('user', [7]),
            ]));
    """)
    assert usage == daemon.json("usage", "user", "7")
    assert [limit["limit"] for limit in usage["limits"]] == ["2.50", 9]
    assert (price["cost"], blocked, errors) == ("0.0015", 403, ["Slotgate\\InvalidArgument"] * 5)


def test_the_stubs_describe_the_extension(daemon):
    stubs = ROOT / "client/php/stubs/slotgate.php"
    real = run_php(daemon, SCRIPTS / "reflect.php")[0]
    assert "Slotgate\\Gate::acquire" in real
    assert run_php(daemon, SCRIPTS / "reflect.php", stubs, options=["-n"])[0] == real
