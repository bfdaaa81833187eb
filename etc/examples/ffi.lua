-- Checks one request through libslotgate, with no binding: luajit ffi.lua USER
local ffi = require("ffi")

ffi.cdef([[
typedef struct slotgate slotgate;
typedef struct { const char *data; size_t size; } slotgate_text;
typedef struct {
    slotgate_text ip, token, user, channel, model, token_plan, user_plan, group, id;
    uint64_t requests, input_tokens, output_tokens, cost_nanodollars;
    uint32_t wait_ms, ttl_ms;
    uint8_t priority;
    bool has_cost, has_estimate, no_sleep;
    uint32_t extra_count;
    const void *extras;
    uint8_t spare[64];
} slotgate_request;
/* Only the library reads it here, so it needs no more than room: sizeof is under 1 KiB. */
typedef struct { uint64_t room[128]; } slotgate_decision;

int slotgate_open(const char *socket_path, slotgate **gate);
int slotgate_check(slotgate *, const slotgate_request *, slotgate_decision *);
int slotgate_http_status(const slotgate_decision *);
size_t slotgate_http_body(const slotgate_decision *, char body[512]);
const char *slotgate_last_error(void);
void slotgate_close(slotgate *);
]])
local library = ffi.load("libslotgate.so.0")

local function must(result)
    if result < 0 then error(ffi.string(library.slotgate_last_error())) end
end

local user = assert(arg[1], "usage: luajit ffi.lua USER")
local gate = ffi.new("slotgate *[1]")
local request = ffi.new("slotgate_request", { user = { user, #user } })
local decision, body = ffi.new("slotgate_decision"), ffi.new("char[512]")

must(library.slotgate_open(nil, gate))
must(library.slotgate_check(gate[0], request, decision))
local size = library.slotgate_http_body(decision, body)
print(library.slotgate_http_status(decision) .. " " .. ffi.string(body, size))
library.slotgate_close(gate[0])
