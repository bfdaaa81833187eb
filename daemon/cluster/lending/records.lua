-- The lending script is this file, hosts.lua, counters.lua and loans.lua, in that order, after the
-- lines that wire.c puts first. This part packs and unpacks records.

local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

local function flag(condition)
    return condition and 1 or 0
end

local function names_in(text)
    local names = {}
    for name in string.gmatch(text, '%S+') do
        names[#names + 1] = name
    end
    return names
end

local function record_of(names, values)
    local record = {}
    for i, name in ipairs(names) do
        record[name] = values[i] or 0
    end
    return record
end

local function values_of(names, record)
    local values = {}
    for i, name in ipairs(names) do
        values[i] = record[name] or 0
    end
    return unpack(values)
end

-- What Redis keeps. A record that is missing reads as zeros.
local function stored(text)
    local names = names_in(text)
    return {
        read = function(bytes)
            return record_of(names, bytes and {cmsgpack.unpack(bytes)} or {})
        end,
        write = function(record)
            return cmsgpack.pack(values_of(names, record))
        end,
    }
end

-- What hosts send and get: see wire.h.
local function spoken(text)
    local names = names_in(text)
    local format = '<' .. string.rep('d', #names)
    return {
        read = function(bytes, index)
            return record_of(names, {struct.unpack(format, bytes, (index - 1) * 8 * #names + 1)})
        end,
        write = function(record)
            return struct.pack(format, values_of(names, record))
        end,
    }
end
