-- Decides each loan, and is the script's entry. Nothing is lent but what no other host holds; the
-- rest of this file is about who gets it.

local RECALL_LASTS, RECALL_EVERY = 100, 1000
local TOLERANCE = 1.1 -- a share this near its fair size is left alone
local FLOAT = 0.15 -- the part of a limit that is kept for trips while no host is short

local function round_down(amount, ask)
    return floor(amount / ask.step) * ask.step
end

local function round_up(amount, ask)
    return ceil(amount / ask.step) * ask.step
end

-- What a missing host may hold of a rate, a window or seats has run out after a time.
local function is_blocked(ask)
    if ask.kind ~= QUOTA and ask.kind ~= FIRST_USE and now > cluster.began + STRAY + ask.drain then
        return own.since > cluster.known
    end
    return is_rebuilding()
end

-- Usage that hosts remember and none now reports was a dropped host's.
local function rebuild(counter, ask)
    if ask.kind == RATE then
        counter.debt = max(counter.debt, own.is_awaited * ask.seen)
    elseif own.is_awaited == 1 then
        counter.seen = max(counter.seen, ask.seen)
    elseif cluster.awaited == 0 and counter.seen > 0 then
        counter.lost, counter.seen = max(counter.seen - counter.used - ask.used, 0), 0
    end
end

-- In proportion to demand, as on one host. Where a host has too little for one call, those that have
-- had their turn make way.
local function fair_share(counter, ask, spare)
    local part = ask.weight / max(counter.weight + ask.weight, 1)
    if spare < 0 or (counter.hunger > 0 and ask.may_yield == 1) then
        return round_down(max(ask.capacity - counter.hunger, 0) * part, ask)
    end
    local fair = round_up(max(ask.capacity * part, ask.size), ask)
    return ask.keep <= fair * TOLERANCE and max(fair, ask.keep) or fair
end

-- Hosts want more than they use. If they held it all, each trip would need a recall from them all.
local function thrifty_share(counter, ask)
    local part = ask.weight / max(counter.weight + ask.weight, 1)
    local least = ask.taken + 2 * ask.need
    if ask.kind == RATE then
        return round_up(max(ask.capacity * (1 - FLOAT) * part, least), ask)
    end
    local room = max(ask.capacity - counter.taken - ask.taken, 0)
    return round_down(max(ask.taken + max(room - ask.capacity * FLOAT, room / 2) * part, least), ask)
end

-- Whether a host that is short is so only because others hold what they do not use.
local function is_roomy(counter, ask)
    return ask.kind ~= RATE and counter.active > 2 and counter.taken + ask.taken < ask.capacity * (1 - FLOAT)
end

-- A quota's loans shrink with what is left of it.
local function ceiling_of(counter, ask, spare)
    if ask.kind == QUOTA then
        local room = max(ask.capacity - counter.taken - counter.lost - ask.taken, 0)
        local part = round_down(room / (2 * (counter.active + 1)), ask)
        return min(ask.want, ask.taken + max(ask.need, part))
    end
    if spare < 0 and ask.kind ~= RATE then
        -- What is in use cannot go back, so the excess comes out of this host's idle part.
        return min(ask.want, fair_share(counter, ask, spare), max(ask.capacity - counter.lent, 0))
    elseif (counter.short > 0 and not is_roomy(counter, ask)) or spare < 0 then
        return min(ask.want, fair_share(counter, ask, spare))
    end
    local is_tight = counter.active > 2 and (ask.is_short == 0 or is_roomy(counter, ask))
        and spare + ask.keep - ask.want < ask.capacity * FLOAT
    return is_tight and min(ask.want, thrifty_share(counter, ask)) or ask.want
end

-- What has just been recalled is kept for calls that lack it. A trip gets all it lacks, or nothing.
local function amount_to_lend(counter, ask, ceiling, spare)
    local lacking = ask.need > 0 and round_up(ask.taken + ask.need - ask.keep, ask) or 0
    local kept_back = now < counter.recall + RECALL_LASTS and counter.recall_need or 0
    if is_blocked(ask) or (ask.is_trip == 1 and spare < lacking) then
        return 0
    end
    return max(round_down(min(ceiling - ask.keep, spare, max(spare - kept_back, lacking)), ask), 0)
end

-- A bucket is lent full where it can be. Debt beyond the burst is spread over the holders.
local function debt_to_move(counter, ask, more, spare)
    local unlent = max(spare, 0)
    if counter.debt <= unlent then
        return max(counter.debt + more - unlent, 0)
    end
    return more + (counter.debt - unlent) * (ask.keep + more) / max(ask.capacity, counter.lent + ask.keep, 1)
end

local function notify(key, counter, need)
    local digits = string.sub(key, -32)
    redis.call('PUBLISH', channel, digits .. own_id .. struct.pack('<dd', counter.recall, need))
end

-- Asks the holders for what they are not using: half of it, so that few rounds use it up. Returns the
-- recall that a trip is to wait for.
local function recall(key, counter, ask, lacking)
    local age = now - counter.recall
    if ask.is_trip == 0 and ask.was_short == 1 and age < RECALL_EVERY then
        return 0
    elseif (counter.awaited > 0 and age < RECALL_LASTS) or age < 2 * (counter.holders - 2) then
        return counter.recall
    end
    local part = floor(min(lacking, counter.idle / 2) / counter.holders)
    counter.recall, counter.recall_need = max(now, counter.recall + 1), max(ask.need, part, 1)
    counter.awaited = counter.holders
    notify(key, counter, counter.recall_need)
    return counter.recall
end

local function room_in(counter, ask, debt)
    if ask.kind == RATE then
        local over = counter.debt + counter.used + ask.used + debt + ask.need - ask.capacity
        return (over > 0 and over or ask.need) * ask.drain / max(ask.capacity, 1)
    end
    if ask.frees_in > 0 and (counter.frees_at <= now or now + ask.frees_in < counter.frees_at) then
        counter.frees_at = now + ceil(ask.frees_in)
    end
    return max(counter.frees_at - now, 0)
end

local function describe_others(counter, answer, ask)
    answer.used = max(counter.used + counter.lost, counter.seen - ask.used) + counter.debt
    answer.held, answer.idle = max(counter.lent - counter.used, 0), counter.idle
    answer.unlent_debt, answer.room_in = counter.debt, room_in(counter, ask, answer.debt)
    answer.recall_need, answer.awaited = counter.recall_need, counter.awaited
    answer.is_contended, answer.is_blocked = flag(counter.short > 0), flag(is_blocked(ask))
end

local function decide(key, counter, ask)
    local spare = ask.capacity - counter.lent - counter.lost - ask.keep
    local ceiling = ceiling_of(counter, ask, spare)
    local more = amount_to_lend(counter, ask, ceiling, spare)
    local answer = {grant = ask.keep + more, ceiling = min(ceiling, ask.keep + more)}
    answer.debt = ask.kind == RATE and not is_blocked(ask) and debt_to_move(counter, ask, more, spare) or 0
    counter.debt = max(counter.debt - answer.debt, 0)

    local is_unmet = ask.need > 0 and ask.taken + answer.debt + ask.need > answer.ceiling
    local is_spent = ask.kind == QUOTA and counter.used + counter.lost + ask.used + ask.need > ask.capacity
    local stays_short = ask.is_short == 1 and answer.ceiling < (is_roomy(counter, ask) and ceiling or ask.want)
    answer.is_short = flag(not is_spent and (is_unmet or stays_short))
    local is_owed = is_unmet and ask.taken + ask.need <= ceiling or answer.grant * TOLERANCE < ceiling
    answer.recalled = ask.recalled
    if answer.is_short == 1 and is_owed and ask.recalled == 0 and counter.holders > 0 and not is_blocked(ask) then
        answer.recalled = recall(key, counter, ask, ceiling - answer.grant)
    elseif not is_unmet and ask.recalled == counter.recall then
        counter.recall_need = 0
    end
    return answer
end

-- Usage that is booked after the fact can pass its loan, and take room that others have been lent.
local function recall_overrun(key, counter, ask, before)
    local excess = counter.lent + counter.lost + ask.keep - ask.capacity
    if excess > 0 and ask.keep > before.grant and counter.idle > 0 and not is_blocked(ask) then
        recall(key, counter, ask, excess)
    end
end

local function entry_of(counter, ask, answer, had_answered)
    local is_hungry = answer.is_short == 1 and answer.grant < ask.size and ask.size <= ask.capacity
    local has_answered = had_answered or ask.heard == counter.recall or answer.recalled == counter.recall
    return {
        grant = answer.grant, used = ask.used + ceil(answer.debt), taken = max(ask.taken + ceil(answer.debt), 0),
        weight = ask.weight, is_short = answer.is_short, hunger = is_hungry and ask.size or 0,
        recall = has_answered and counter.recall or 0, is_silent = 0, term = greeting.term,
    }
end

-- A share of a bucket that goes back with no word of its debt is taken to be empty. In a rebuild
-- Redis has no record of the share, and the host's word is all there is.
local function debt_returned(ask, before)
    if ask.had == before.grant then
        return ask.passed_on
    end
    return max(before.grant - ask.keep, own.is_awaited * ask.passed_on, 0)
end

local function lend(key, ask)
    local counter, before = load_counter(key, ask)
    local held = before.grant > (ask.kind == QUOTA and before.used or 0)
    local was_awaited = held and before.recall ~= counter.recall
    ask.was_short = before.is_short
    rebuild(counter, ask)
    counter.debt = counter.debt + (ask.kind == RATE and debt_returned(ask, before) or 0)
    local answer = decide(key, counter, ask)
    recall_overrun(key, counter, ask, before)
    describe_others(counter, answer, ask)
    local entry = entry_of(counter, ask, answer, not was_awaited)
    answer.recall = entry.recall ~= counter.recall and counter.recall or 0
    local ends_recall = was_awaited and counter.awaited == 0 and entry.recall == counter.recall
    local is_news = answer.grant < before.grant and now >= counter.offered_at + counter.holders - 2
    if counter.short > 0 and (is_news or ends_recall) then
        counter.offered_at = now
        notify(key, counter, 0)
    end
    save_counter(key, counter, entry, ask)
    return answer
end

-- The first to say it wins. In a rebuild, that must be a host that knew it before.
local function agree_on_first_use(key, ask)
    local agreed = tonumber(redis.call('GET', key))
    if not agreed and ask.seen == 0 and is_blocked(ask) then
        return {is_blocked = 1}
    end
    redis.call('SET', key, agreed or ask.used, 'PX', ask.ttl)
    return {grant = agreed or ask.used}
end

local function peek(key, ask)
    if ask.kind == FIRST_USE then
        return {grant = tonumber(redis.call('GET', key))}
    end
    local fields = redis.call('HMGET', key, '', field_of(ask))
    local counter, entry = COUNTER.read(fields[1]), ENTRY.read(fields[2])
    refill(counter, ask)
    return {
        used = max(counter.used + counter.lost, counter.seen) - entry.used + counter.debt,
        held = ask.kind == QUOTA and counter.taken - counter.used - entry.taken + entry.used or 0,
    }
end

local function answer_all()
    local asks, answers, packed = spoken(FIELDS.ask), spoken(FIELDS.answer), {}
    for i = 1, #KEYS - 2 do
        local ask = asks.read(ARGV[2], i)
        local handle = greeting.command == PEEK and peek or ask.kind == FIRST_USE and agree_on_first_use or lend
        packed[i] = answers.write(handle(KEYS[i + 2], ask))
    end
    return table.concat(packed)
end

local STATUS = spoken(FIELDS.status)
if greeting.command == PEEK then
    return {STATUS.write({is_rebuilding = flag(not found[1] or is_rebuilding())}), '', answer_all()}
elseif greeting.command == DROP then
    return drop() and {STATUS.write({}), '', ''} or {}
elseif greeting.command == JOIN and live_twin() then
    redis.call('HSET', ROSTER, 'cluster', CLUSTER.write(cluster)) -- so that the other can lapse
    return redis.error_reply('TWIN ' .. live_twin() .. ' is live with the same ledger; each host needs a state_dir ' ..
        'of its own, and not a copy')
elseif greeting.command == JOIN then
    join()
elseif not is_in_session() then
    return {}
end
local status = hear_from_host()
redis.call('HSET', ROSTER, 'cluster', CLUSTER.write(cluster), own_id, HOST.write(own))
local lines = greeting.version ~= cluster.version and redis.call('HGET', ROSTER, 'lines') or ''
return {STATUS.write(status), lines, answer_all()}
