-- A counter is a hash: an entry for each host with a loan, and their sums, so that a loan costs the
-- same at any number of hosts. Entries hold whole amounts and never changes, so a repeat is harmless.

local RATE, WINDOW, QUOTA, FIRST_USE = 1, 2, 4, 5
local NEVER = 2 ^ 53

local SUMS = 'entries lent used taken weight active holders idle short hunger awaited'
local COUNTER = stored(SUMS .. ' epoch version review_at debt debt_at seen lost recall recall_need frees_at offered_at')
local ENTRY = stored('grant used taken weight is_short hunger recall is_silent term')

local function count_entry(counter, entry, kind, sign)
    counter.entries = counter.entries + sign
    counter.lent = counter.lent + sign * entry.grant
    counter.used = counter.used + sign * entry.used
    counter.taken = counter.taken + sign * entry.taken
    if entry.is_silent == 1 then
        return
    end
    local holds = entry.grant > (kind == QUOTA and entry.used or 0)
    counter.weight = counter.weight + sign * entry.weight
    counter.active = counter.active + sign * flag(entry.weight > 0)
    counter.holders = counter.holders + sign * flag(holds)
    counter.idle = counter.idle + sign * (1 - entry.is_short) * max(entry.grant - entry.taken, 0)
    counter.short = counter.short + sign * entry.is_short
    counter.hunger = counter.hunger + sign * entry.hunger
    counter.awaited = counter.awaited + sign * flag(holds and entry.recall ~= counter.recall)
end

-- When an entry's loan can be lent again; or nothing, if its host is using it.
local function void_at(entry, packed_host, ask)
    local host = HOST.read(packed_host)
    if not packed_host then
        return 0
    elseif host.term ~= entry.term then
        return host.has_reported == 0 and NEVER or host.term_since + (ask.kind == WINDOW and ask.drain or 0)
    elseif host.is_lapsed == 1 then
        return ask.kind == QUOTA and NEVER or host.heard_at + LAPSE + (ask.kind == RATE and 0 or ask.drain)
    end
end

-- A quota's usage stays. A bucket's share was empty when it fell void, as no one knows what it owed.
local function review_entry(key, field, counter, entry, ask)
    local void = void_at(entry, redis.call('HGET', ROSTER, string.sub(field, 1, #own_id)), ask)
    entry.is_silent = flag(void)
    if void and void > now then
        counter.review_at = min(counter.review_at, void)
    elseif void and ask.kind == QUOTA then
        entry.grant, entry.taken = entry.used, entry.used
    elseif void then
        local refilled = void > 0 and min((now - void) / max(ask.drain, 1), 1) or 0
        counter.debt = counter.debt + (ask.kind == RATE and entry.grant * (1 - refilled) or 0)
        return redis.call('HDEL', key, field)
    end
    count_entry(counter, entry, ask.kind, 1)
    redis.call('HSET', key, field, ENTRY.write(entry))
end

local function review_counter(key, counter, ask)
    local fields = redis.call('HGETALL', key)
    for _, name in ipairs(names_in(SUMS)) do
        counter[name] = 0
    end
    counter.version, counter.review_at = cluster.version, NEVER
    for i = 1, #fields, 2 do
        if fields[i] ~= '' then
            review_entry(key, fields[i], counter, ENTRY.read(fields[i + 1]), ask)
        end
    end
end

-- The part of a bucket that is not lent refills here.
local function refill(counter, ask)
    if ask.kind == RATE and ask.drain > 0 and cluster.awaited == 0 then
        local unlent = max(ask.capacity - counter.lent, 0)
        counter.debt = max(counter.debt - max(now - counter.debt_at, 0) * unlent / ask.drain, 0)
    end
    counter.debt_at = counter.debt > 0 and now or 0
end

-- Of an earlier epoch, only how much had been spent is believed.
local function new_counter(key, old, ask)
    local counter = COUNTER.read()
    counter.epoch, counter.version, counter.review_at = cluster.epoch, cluster.version, NEVER
    counter.seen = ask.kind == QUOTA and max(old.used + old.lost, old.seen) or 0
    if old.epoch ~= 0 then
        redis.call('DEL', key)
    end
    return counter
end

local function field_of(ask)
    return ask.kind == QUOTA and own_id or own_id .. string.format('%x', greeting.term % 2 ^ 31)
end

-- Gives the sums of the other hosts, and this host's entry.
local function load_counter(key, ask)
    local fields = redis.call('HMGET', key, '', field_of(ask))
    local counter = COUNTER.read(fields[1])
    if counter.epoch ~= cluster.epoch then
        return new_counter(key, counter, ask), ENTRY.read()
    end
    refill(counter, ask)
    if counter.version ~= cluster.version or now >= counter.review_at then
        review_counter(key, counter, ask)
        fields[2] = redis.call('HGET', key, field_of(ask))
    end
    local entry = ENTRY.read(fields[2])
    if fields[2] then
        count_entry(counter, entry, ask.kind, -1)
    end
    return counter, entry
end

local function save_counter(key, counter, entry, ask)
    counter.debt_at = counter.debt > 0 and now or 0
    if entry.grant + entry.used + entry.weight + entry.is_short > 0 then
        count_entry(counter, entry, ask.kind, 1)
        redis.call('HSET', key, '', COUNTER.write(counter), field_of(ask), ENTRY.write(entry))
    elseif counter.entries + counter.debt + counter.seen + counter.lost > 0 then
        redis.call('HDEL', key, field_of(ask))
        redis.call('HSET', key, '', COUNTER.write(counter))
    else
        return redis.call('DEL', key)
    end
    redis.call('PEXPIRE', key, ask.ttl)
end
