-- The roster: which hosts there are, which are live, and whether Redis still has all that it lent.
--
-- An epoch is a run of Redis's data with no write lost. One begins when the roster is missing, the
-- server is another, or a host has seen more than Redis has; it lends once every host has reported.

local JOIN, EXCHANGE, PEEK, DROP = 0, 1, 2, 3

local LAPSE = 4000 -- a second more than a host goes on using its loans
local FOUNDING = 1000 -- time for members to turn up, where the first to come is new
local STRAY = 10000 -- for how long after an epoch begins a host may still be on the old master
local REVIEW = 1000
local ROSTER_TTL = 30 * 86400000

local CLUSTER = stored('epoch history wall now began opens_at review_at version known hosts awaited reserved ' ..
    'reviewed_at')
local HOST = stored('session count term term_since heard_at is_lapsed is_awaited has_reported since reserve label')

local ROSTER, DROPPED = KEYS[1], KEYS[2]
local greeting = spoken(FIELDS.greeting).read(ARGV[1], 1)
local own_id, own_label, channel = ARGV[3], ARGV[4], ARGV[5]

local found = redis.call('HMGET', ROSTER, 'cluster', own_id)
local cluster, own = CLUSTER.read(found[1]), HOST.read(found[2])

-- Its own clock, so that a frozen server or a step of the wall clock lapses no one.
local wall = read_clock()
cluster.now = cluster.now + min(max(wall - cluster.wall, 0), REVIEW)
cluster.wall = wall
local now = cluster.now

local function save_host(id, host)
    redis.call('HSET', ROSTER, id, HOST.write(host))
end

local function each_host(visit)
    local fields = redis.call('HGETALL', ROSTER)
    for i = 1, #fields, 2 do
        if fields[i] ~= 'cluster' and fields[i] ~= 'lines' then
            visit(fields[i], HOST.read(fields[i + 1]))
        end
    end
end

local function is_rebuilding()
    return cluster.awaited > 0 or now < cluster.opens_at or own.since > cluster.known
end

-- A new host borrows only once an older one has it on disk, so that a rebuild cannot forget it.
local function review_hosts()
    local lines, has_elder = {}, false
    cluster.awaited, cluster.reserved = 0, 0
    each_host(function(id, host)
        if host.is_lapsed == 0 and now - host.heard_at > LAPSE then
            host.is_lapsed = 1
            save_host(id, host)
        end
        has_elder = has_elder or (host.is_lapsed == 0 and host.since <= cluster.known)
        cluster.awaited = cluster.awaited + host.is_awaited
        cluster.reserved = cluster.reserved + host.reserve
        lines[#lines + 1] = table.concat({id, 1 - host.is_lapsed, host.has_reported, host.label}, ' ') .. '\n'
    end)
    table.sort(lines)
    local text = table.concat(lines)
    if text ~= redis.call('HGET', ROSTER, 'lines') then
        cluster.version = cluster.version + 1
        redis.call('HSET', ROSTER, 'lines', text)
    end
    cluster.known = has_elder and cluster.known or cluster.version
    cluster.hosts, cluster.reviewed_at, cluster.review_at = #lines, now, now + REVIEW
    redis.call('PEXPIRE', ROSTER, ROSTER_TTL)
end

-- A review reads every host, so among many, changes wait for one together.
local function review_soon()
    cluster.review_at = min(cluster.review_at, cluster.reviewed_at + floor(cluster.hosts / 4))
end

local function begin_epoch()
    cluster.epoch, cluster.history, cluster.began = greeting.new_epoch, greeting.history, now
    cluster.opens_at = found[1] and 0 or now + FOUNDING
    own.is_awaited, own.has_reported = 1, 0
    each_host(function(id, host)
        host.is_awaited, host.has_reported, host.since = 1, 0, 0
        save_host(id, host)
    end)
end

local function await_known_hosts()
    for id, label in string.gmatch(ARGV[6], '(%x+) %d %d ([^\n]*)\n') do
        if redis.call('SISMEMBER', DROPPED, id) == 0 then
            redis.call('HSETNX', ROSTER, id, HOST.write({is_lapsed = 1, is_awaited = 1, label = label}))
        end
    end
    cluster.opens_at = 0
end

local function has_lost_writes(was_dropped)
    if not found[1] or cluster.history ~= greeting.history then
        return true
    elseif not found[2] then
        return greeting.was_member == 1 and not was_dropped and cluster.awaited == 0
    elseif greeting.epoch == cluster.epoch then
        return own.count < greeting.count
    end
    return greeting.epoch ~= 0 and own.has_reported == 1 and own.term == greeting.term
end

-- Copies of a state_dir have one id, and would overwrite each other's loans. Gives the other's name.
local function live_twin()
    local name = string.match(own.label or '', '%S+$')
    local is_live = found[2] and own.is_lapsed == 0 and now - own.heard_at <= LAPSE
    return is_live and own.term ~= greeting.term and name ~= string.match(own_label, '%S+$') and name
end

local function join()
    local was_dropped = redis.call('SREM', DROPPED, own_id) == 1
    local is_member = greeting.was_member == 1 and not was_dropped
    if has_lost_writes(was_dropped) then
        begin_epoch()
    end
    if not found[2] then
        own.is_awaited = flag(is_member or not found[1])
        own.since = is_member and 0 or cluster.version + 1
        own.is_lapsed = flag(not is_member)
    end
    if is_member and own.is_awaited == 1 then
        await_known_hosts()
    end
    -- A host that Redis knows only from another's list has lost nothing by its silence.
    own.is_lapsed = own.session == 0 and is_member and 0 or own.is_lapsed
    if own.term ~= greeting.term then
        own.term, own.term_since, own.has_reported = greeting.term, now, 0
    end
    own.session = greeting.new_epoch
    cluster.review_at = own.is_awaited == 1 and 0 or cluster.review_at
    review_soon()
end

local function is_in_session()
    return cluster.epoch == greeting.epoch and own.session == greeting.session and own.count >= greeting.count
end

-- A host lowers its reserve before it says so, and raises it only when told.
local function allot_reserve()
    local others = cluster.reserved - own.reserve
    local fair = floor(greeting.pool / cluster.hosts)
    local allotted = min(fair, is_rebuilding() and greeting.reserve or max(greeting.pool - others, 0))
    own.reserve = max(greeting.reserve, allotted)
    cluster.reserved = others + own.reserve
    return allotted
end

local function hear_from_host()
    local had_lapsed = own.is_lapsed
    local has_finished = greeting.command == EXCHANGE and greeting.has_reported > own.has_reported
    if has_finished then
        own.has_reported, own.is_awaited = 1, 0
    end
    if own.since <= cluster.known then
        cluster.known = max(cluster.known, min(greeting.version, cluster.version))
    end
    if has_finished or had_lapsed == 1 or own.label ~= own_label then
        review_soon()
    end
    own.heard_at, own.is_lapsed, own.label, own.count = now, 0, own_label, own.count + 1
    if now >= cluster.review_at then
        save_host(own_id, own)
        review_hosts()
    end
    return {
        session = own.session, epoch = cluster.epoch, count = own.count, version = cluster.version,
        hosts = cluster.hosts, reserve = allot_reserve(), had_lapsed = had_lapsed,
        has_reported = own.has_reported, is_rebuilding = flag(is_rebuilding()),
    }
end

-- Here the speaker's id is that of the host to drop.
local function drop()
    if not found[1] or not found[2] or (own.is_lapsed == 0 and now - own.heard_at <= LAPSE) then
        return false
    end
    redis.call('HDEL', ROSTER, own_id)
    redis.call('SADD', DROPPED, own_id)
    redis.call('PEXPIRE', DROPPED, ROSTER_TTL)
    review_hosts()
    redis.call('HSET', ROSTER, 'cluster', CLUSTER.write(cluster))
    return true
end
