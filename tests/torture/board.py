"""The words of board.h, and the config that the torture workers expect."""

import ctypes
import mmap

CHAIRS, LANES, TEAMS, TEAM_SEATS, ROUNDS, CAP_LEASE_TOKENS = 5, 4, 3, 3, 500, 100
BOOKED_REQUEST = 1 << 40
SECRET = "sk-torture-secret"
INPUT_NANODOLLARS, OUTPUT_NANODOLLARS = 37, 1001
CHANNELS, CHANNEL_SEATS = ["east", "north", "west"], 4

# In the order of `enum cap`: each limit, and the calls that it admits. None refills during a run.
CAPS = [
    ('rate = "500/3650d"', 500),
    ('window = "400/30d"', 400),
    ("quota = 500", 500),
    (f'quota = "{200 * CAP_LEASE_TOKENS} tokens"', 200),
]


def words(names):
    return [(name, ctypes.c_uint64) for name in names.split()]


class Lane(ctypes.Structure):
    _fields_ = words("sure maybe seat")


class Chair(ctypes.Structure):
    _fields_ = [
        *words("steps in_call on_socket doomed trying_cap trying_witness witnessed refused full"),
        ("lanes", Lane * LANES),
    ]


class Board(ctypes.Structure):
    _fields_ = [
        *words("round flooding"),
        ("chairs", Chair * CHAIRS),
        ("admitted", ctypes.c_uint64 * (len(CAPS) * ROUNDS)),
    ]


def new_board(path):
    path.write_bytes(bytes(ctypes.sizeof(Board)))
    with open(path, "r+b") as file:
        return Board.from_buffer(mmap.mmap(file.fileno(), 0))


def config(variant):
    """Variants differ in amounts, order, room and limits that never bind, so all usage carries."""
    more = variant + 1
    budgets = f'{{ quota = "{900 * more}B tokens"; }}, {{ quota = "${more}M"; }}'
    paces = [f'{{ rate = "{more}B tokens/s"; }}', f'{{ window = "{9 * more}B tokens/2s"; }}']
    paces += ['{ window = "50/10ms"; shadow = true; }'] * (variant % 2)
    plans = [
        f'{{ name = "cap{cap}"; limits = {{ {limit}; }}; }}' for cap, (limit, _) in enumerate(CAPS)
    ]
    plans += [
        f'{{ name = "metered"; limits = ( {budgets} ); }}',
        f'{{ name = "team"; limits = ( {budgets}, {{ concurrent = {TEAM_SEATS}; }},'
        f" {', '.join(paces[:: (-1) ** variant])} ); }}",
    ]
    users = {f"cap-{index}": f"cap{index // ROUNDS}" for index in range(len(CAPS) * ROUNDS)}
    users |= {f"team-{team}": "team" for team in range(TEAMS)}
    users |= {"late": "metered", "durable": "metered"}
    user_keys = [f'{{ key = "{user}"; plan = "{plan}"; }}' for user, plan in users.items()]
    channel_keys = [f'{{ key = "{channel}"; group = "providers"; }}' for channel in CHANNELS]
    return f"""
        capacity = {{ ip = {500 * more}; token = 1000; user = {3000 + 200 * variant};
                      leases = {4000 * more}; }};
        prices = {{ models = {{ name = "m"; input = "${INPUT_NANODOLLARS / 1000}/1M";
                                output = "${OUTPUT_NANODOLLARS / 1000}/1M"; }}; }};
        plans = ( {", ".join(plans[:: (-1) ** variant])} );
        global = {{ limits = {{ rate = "{100 * more}M/s"; }}; }};
        ip = {{ limits = {{ window = "{20 * more}/200ms"; }}; }};
        tiers = {{ name = "witness"; capacity = 10; limits = {{ quota = "{900 * more}B"; }}; }};
        token = {{ limits = {{ rate = "{more}M/s"; }};
                   keys = {{ key = "{SECRET}-passer-1"; name = "listed"; }}; }};
        user = {{ limits = {{ rate = "{more}/400ms"; }}; keys = ( {", ".join(user_keys)} ); }};
        channel = {{ limits = ( {budgets}, {{ concurrent = {CHANNEL_SEATS}; }} );
                     keys = ( {", ".join(channel_keys)} ); }};"""
