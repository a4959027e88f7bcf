"""The scripts that keep rows in Redis. `redis.py` writes their requests and reads their answers.

A row's head holds all its fields but the key and the body, each followed by NUL. Its place is
its queue, NUL, its `at` in 19 digits and its key, so that places sort as text: a score would
round a large `at`. Lua would too, so numbers stay text wherever they can.
"""

from functools import cache

KEYS = ("heads", "bodies", "keys", "places", "takes")

PROBE = """
-- Tries each command, since a right that turned out to be missing would tear a write in half.
local call, key, time = redis.call, KEYS[1], redis.call('TIME')
call('HMGET', key, '') call('HDEL', key, '') call('ZREM', key, '') call('ZSCORE', key, '')
for _, command in ipairs({'ZRANGEBYLEX', 'ZREVRANGEBYLEX', 'ZLEXCOUNT', 'ZREMRANGEBYLEX'}) do
  call(command, key, '-', '+')
end
call('ZREMRANGEBYSCORE', key, 0, 0)
call('HSET', key, '', '') call('HDEL', key, '') call('ZADD', key, 0, '') call('ZREM', key, '')
local function info(section)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end
return string.format('%d%06d ', time[1], time[2]) .. info('persistence') .. info('memory')
"""

_START = """
local HEADS, BODIES, NAMES, PLACES, TAKES = unpack(KEYS)
local call, format, split, null = redis.call, string.format, struct.unpack, cjson.null
local time = call('TIME')
local now = time[1] * 1000000 + time[2]
if now > tonumber(ARGV[2]) then return redis.error_reply('BUSY the request came too late') end
local NOW = format('%d', now)
local out, run = {NOW}, {}
local function say(text) out[#out + 1] = text end
local function bulk(command, key, list)
  local all = {}
  for first = 1, #list, 4000 do
    local part = call(command, key, unpack(list, first, math.min(first + 3999, #list)))
    if #list <= 4000 then return part end
    if command == 'HMGET' then for i = 1, #part do all[first + i - 1] = part[i] end end
  end
  return all
end
local function from_now(digits)
  local low = string.sub(digits, 11) + now
  return format('%010d%09d', string.sub(digits, 1, 10) + (low - low % 1e9) / 1e9, low % 1e9)
end
local function next_version(old)
  return old + 0 < now and NOW or format('%d', old + 1)
end
local function say_rows(keys, with_bodies)
  local heads = bulk('HMGET', HEADS, keys)
  local bodies, rows = with_bodies and bulk('HMGET', BODIES, keys) or {}, {}
  for i, key in ipairs(keys) do
    if heads[i] then rows[#rows + 1] = key .. '\\0' .. heads[i] .. (bodies[i] or '') end
  end
  say(#rows)
  if #rows > 0 then say(table.concat(rows, '\\0')) end
end
local function keys_of(places, queue)
  local keys, first = {}, #queue + 21
  for i, place in ipairs(places) do keys[i] = string.sub(place, first) end
  return keys
end
"""

_OPERATIONS = {
    "Write": """
local UNTAKEN = '\\0' .. '0\\0' .. '0\\0'
function run.Write(stamp, together, keys, changes)
  local heads, verdicts, conflicts, settled = bulk('HMGET', HEADS, keys), {}, {}, false
  for i, change in ipairs(changes) do
    local version, mark, expect = '0', nil, change[1]
    if heads[i] then version, mark = split('ss', heads[i]) end
    if mark == stamp then
      verdicts[i], settled = version, true
    elseif expect ~= -1 and expect ~= version + 0 and (heads[i] or change[2]) then
      verdicts[i], settled, conflicts[#conflicts + 1] = '-1', true, keys[i]
    end
  end
  local saved, texts, added, placed, moved, gone, times = {}, {}, {}, {}, {}, {}, {}
  for i, change in ipairs(together and settled and {} or changes) do
    if not verdicts[i] then
      local key, head, version, queue, at, note, taken, _ = keys[i], heads[i], 0, '', '', ''
      if head then
        version, _, queue, at, note, taken = split('sssss', head)
        if queue ~= '' then moved[#moved + 1] = queue .. '\\0' .. at .. key end
      end
      if change[2] then
        queue, at, verdicts[i] = change[2], change[3], next_version(version)
        if change[6] then times[at] = times[at] or from_now(at) at = times[at] end
        if change[5] ~= null then note = change[5] end
        local n = #saved
        saved[n + 1], saved[n + 2] = key, verdicts[i] .. '\\0' .. stamp .. '\\0' .. queue .. '\\0'
          .. at .. '\\0' .. note .. '\\0' .. (head and string.sub(head, taken) or UNTAKEN)
        if change[4] ~= null then n = #texts texts[n + 1], texts[n + 2] = key, change[4] end
        if not head then n = #added added[n + 1], added[n + 2] = '0', key end
        if queue ~= '' then
          n = #placed
          placed[n + 1], placed[n + 2] = '0', queue .. '\\0' .. at .. key
        end
      elseif head then
        gone[#gone + 1] = key
      end
    end
  end
  -- A full Redis refuses a script only at its first write, so that must be one that adds.
  bulk('HSET', HEADS, saved) bulk('HSET', BODIES, texts) bulk('ZADD', NAMES, added)
  bulk('ZREM', PLACES, moved) bulk('ZADD', PLACES, placed)
  bulk('HDEL', HEADS, gone) bulk('HDEL', BODIES, gone) bulk('ZREM', NAMES, gone)
  for i = 1, #keys do verdicts[i] = verdicts[i] or '0' end
  say(table.concat(verdicts, ','))
  say_rows(conflicts, true)
end
""",
    "Take": """
local function taken_before(stamp, into)
  local places = call('ZRANGEBYLEX', PLACES, '[' .. into .. '\\0', '(' .. into .. '\\1')
  local keys, found = keys_of(places, into), {}
  for i, head in ipairs(bulk('HMGET', HEADS, keys)) do
    if select(2, split('ss', head)) == stamp then found[#found + 1] = keys[i] end
  end
  return found
end
function run.Take(stamp, repeated, queue, into, limit, lease, holder)
  -- The client library may have sent this again by itself, so recent stamps are remembered.
  local keys = (repeated or call('ZSCORE', TAKES, stamp)) and taken_before(stamp, into) or {}
  local first, not_due = '[' .. queue .. '\\0', queue .. '\\0' .. format('%019d', now + 1)
  local places = #keys > 0 and {}
    or call('ZRANGEBYLEX', PLACES, first, '(' .. not_due, 'LIMIT', 0, limit)
  if #places == 0 then
    say_rows(keys, true)
  else
    keys = keys_of(places, queue)
    local at, bodies = from_now(lease), bulk('HMGET', BODIES, keys)
    local middle = '\\0' .. stamp .. '\\0' .. into .. '\\0' .. at .. '\\0'
    local place, saved, placed = into .. '\\0' .. at, {}, {}
    say(#keys)
    for i, head in ipairs(bulk('HMGET', HEADS, keys)) do
      local key, version, _, _, due, note = keys[i], split('sssss', head)
      version = next_version(version)
      head = version .. middle .. note .. '\\0' .. holder .. '\\0' .. due .. '\\0'
        .. version .. '\\0'
      saved[2 * i - 1], saved[2 * i] = key, head
      placed[2 * i - 1], placed[2 * i] = '0', place .. key
      out[#out + 1] = key .. '\\0' .. head .. (bodies[i] or '')
    end
    -- Removing comes first, so that even a full Redis gives out its rows.
    call('ZREMRANGEBYLEX', PLACES, first, '[' .. places[#places])
    bulk('HSET', HEADS, saved) bulk('ZADD', PLACES, placed)
    call('ZREMRANGEBYSCORE', TAKES, 0, NOW) call('ZADD', TAKES, ARGV[2], stamp)
  end
  local later = #keys < limit + 0
    and call('ZRANGEBYLEX', PLACES, '[' .. not_due, '(' .. queue .. '\\1', 'LIMIT', 0, 1)[1]
  say(later and string.sub(later, #queue + 2, #queue + 20) or '')
end
""",
    "Trim": """
function run.Trim(queue, before, keep, limit)
  local first, last = '[' .. queue .. '\\0', '(' .. queue .. '\\1'
  local count = call('ZLEXCOUNT', PLACES, first, '(' .. queue .. '\\0' .. before)
  count = math.min(limit, math.max(count, call('ZLEXCOUNT', PLACES, first, last) - keep))
  local places = call('ZRANGEBYLEX', PLACES, first, last, 'LIMIT', 0, count)
  local keys = keys_of(places, queue)
  bulk('ZREM', PLACES, places)
  bulk('HDEL', HEADS, keys) bulk('HDEL', BODIES, keys) bulk('ZREM', NAMES, keys)
  say(#keys)
end
""",
    "Get": """
function run.Get(keys, text)
  local found = {}
  for i, body in ipairs(text == '' and {} or bulk('HMGET', BODIES, keys)) do
    if body and string.find(body, text, 1, true) then found[#found + 1] = keys[i] end
  end
  say_rows(text == '' and keys or found, true)
end
""",
    "Scan": """
function run.Scan(command, from, to, limit, queue, bodies)
  say_rows(keys_of(call(command, PLACES, from, to, 'LIMIT', 0, limit), queue), bodies)
end
""",
    "Places": """
function run.Places(command, from, to, limit, queue)
  local places = call(command, PLACES, from, to, 'LIMIT', 0, limit)
  say(#places)
  for _, place in ipairs(places) do say(string.sub(place, #queue + 2)) end
end
""",
    "Keys": """
function run.Keys(reverse, prefix, after, limit, bodies)
  local low, high = '[' .. prefix, '(' .. prefix .. '\\255'
  if after ~= null and reverse then high = '(' .. after end
  if after ~= null and not reverse then low = '(' .. after end
  say_rows(reverse and call('ZREVRANGEBYLEX', NAMES, high, low, 'LIMIT', 0, limit)
    or call('ZRANGEBYLEX', NAMES, low, high, 'LIMIT', 0, limit), bodies)
end
""",
    "Count": """
function run.Count(from, to) say(call('ZLEXCOUNT', PLACES, from, to)) end
""",
    "Queues": """
function run.Queues(prefix)
  local from, size = '[' .. prefix, #out + 1
  say(0)
  while true do
    local place = call('ZRANGEBYLEX', PLACES, from, '(' .. prefix .. '\\255', 'LIMIT', 0, 1)[1]
    if not place then return end
    local queue = split('s', place)
    say(string.sub(place, 1, #queue + 20))
    from, out[size] = '[' .. queue .. '\\1', out[size] + 1
  end
end
""",
}

_END = """
for _, request in ipairs(cjson.decode(ARGV[1])) do run[request[1]](unpack(request, 2)) end
return table.concat(out, '\\0')
"""


@cache
def script(names: frozenset[str]) -> str:
    """The script for these operations alone: it is sent, and hashed by Redis, at every call."""
    text = "".join([_START, *(_OPERATIONS[name] for name in sorted(names)), _END])
    lines = (line.strip() for line in text.splitlines())
    return "\n".join(line for line in lines if not line.startswith("--"))
