-- The Redis store's operations, each of them atomic. KEYS[1] is the prefix of every key.
-- ARGV holds the format, the operation's name, and its arguments as a JSON array.
--
--   log              stream   the episodes, under ids <seq>-0
--   places           hash     request id -> seq
--   by:<list>        zset     the seqs of one model, strategy, key or task, or of the rated, audited or failed
--   mark:<id>        hash     audit, feedback, revision, learned (a revision) and taught (its last update)
--   due              stream   ids whose mark has changed, read by a consumer group
--   orphans          zset     ids that are marked but not logged, by time
--   starts:<span>    zset     the spans that have totals, each in the hash totals:<span>:<start>
--   task-starts:<span>  zset  the same for the hashes task-totals:<span>:<start>, whose values are JSON
--   state:<name>     hash     additive numbers

local call, prefix = redis.call, KEYS[1]
local LOG, PLACES, DUE, ORPHANS = prefix .. 'log', prefix .. 'places', prefix .. 'due', prefix .. 'orphans'
local BOUNDS, VALUES = prefix .. 'bounds', prefix .. 'values'
local COUNTERS, EXPIRIES = prefix .. 'counters', prefix .. 'expiries'
local GROUP, CHUNK = 'learners', 1000

local function exact(number) return string.format('%.17g', number) end
local function mark_of(id) return prefix .. 'mark:' .. id end
local function list(name) return prefix .. 'by:' .. name end
local function now()
  local time = call('TIME')
  return time[1] + time[2] / 1e6
end

local function add_row(row, more)
  for column, amount in ipairs(more) do row[column] = (row[column] or 0) + amount end
  return row
end

local function add_amounts(amounts, more)
  for name, value in pairs(more) do
    if type(value) == 'table' then
      amounts[name] = add_amounts(amounts[name] or {}, value)
    else
      amounts[name] = (amounts[name] or 0) + value
    end
  end
  return amounts
end

local function add(sums)
  for _, row in ipairs(sums.tasks) do
    local span, start, place, more = unpack(row)
    local key = prefix .. 'task-totals:' .. span .. ':' .. start
    local old = call('HGET', key, place)
    if not old then call('ZADD', prefix .. 'task-starts:' .. span, start, start) end
    call('HSET', key, place, cjson.encode(add_amounts(cjson.decode(old or '{}'), more)))
  end
  for place, more in pairs(sums.totals) do
    local span, start = unpack(cjson.decode(place))
    local key = prefix .. 'totals:' .. span .. ':' .. start
    local old = call('HGET', key, place)
    if not old then call('ZADD', prefix .. 'starts:' .. span, start, start) end
    call('HSET', key, place, cmsgpack.pack(add_row(old and cmsgpack.unpack(old) or {}, more)))
  end
  for name, state in pairs(sums.states) do
    for field, amount in pairs(state) do
      local key = prefix .. 'state:' .. name
      call('HSET', key, field, exact((call('HGET', key, field) or 0) + amount))
    end
  end
end

-- Have a marked request learned again, and listed as rated or audited.
local function touch(id, time)
  local mark, seq = mark_of(id), call('HGET', PLACES, id)
  call('HINCRBY', mark, 'revision', 1)
  call('XADD', DUE, '*', 'id', id)
  if not seq then return call('ZADD', ORPHANS, time, id) end
  call('ZREM', ORPHANS, id)
  for field, flag in pairs({feedback = 'rated', audit = 'audited'}) do
    if call('HEXISTS', mark, field) == 1 then call('ZADD', list(flag), seq, seq) end
  end
end

local function is_due(id)
  local mark = call('HMGET', mark_of(id), 'revision', 'learned')
  return mark[1] ~= mark[2]
end

-- A log entry's fields are id, time, lists and body.
local function logged(seq) return call('XRANGE', LOG, seq, seq)[1][2] end

local function entry(id, body)
  return {id, body, unpack(call('HMGET', mark_of(id), 'audit', 'feedback', 'taught', 'revision', 'learned'))}
end

local function entry_by_id(id)
  local seq = call('HGET', PLACES, id)
  return entry(id, seq and logged(seq)[8])
end

-- Whether a writer has not sent this number before. From now on it has.
local function is_new(writer, number, remembered)
  if tonumber(call('GET', prefix .. 'writer:' .. writer) or 0) >= number then return false end
  return call('SET', prefix .. 'writer:' .. writer, number, 'EX', remembered)
end

local ops = {}

function ops.append(writer, number, remembered, episodes, audits, sums)
  if not is_new(writer, number, remembered) then return end
  for _, episode in ipairs(episodes) do
    local id, time, lists, body = unpack(episode)
    if call('HEXISTS', PLACES, id) == 0 then
      local seq = call('HINCRBY', BOUNDS, 'seq', 1)
      call('XADD', LOG, seq .. '-0', 'id', id, 'time', time, 'lists', cjson.encode(lists), 'body', body)
      call('HSET', PLACES, id, seq)
      for _, name in ipairs(lists) do call('ZADD', list(name), seq, seq) end
      if call('EXISTS', mark_of(id)) == 1 then touch(id, time) end
    end
  end
  for id, audit in pairs(audits) do
    call('HSET', mark_of(id), 'audit', audit)
    touch(id, now())
  end
  add(sums)
end

function ops.rate(id, time, feedback)
  if call('HEXISTS', PLACES, id) == 0 and time <= tonumber(call('HGET', BOUNDS, 'trimmed') or 0) then
    return 0
  end
  call('HSET', mark_of(id), 'feedback', feedback)
  touch(id, time)
  return 1
end

-- Messages that a learner took and never acknowledged come first. All learners share one consumer name.
function ops.claim(count, idle)
  if call('XLEN', DUE) == 0 then return {} end
  redis.pcall('XGROUP', 'CREATE', DUE, GROUP, '0')
  local messages = call('XAUTOCLAIM', DUE, GROUP, 'any', idle, '0-0', 'COUNT', count)[2]
  if #messages == 0 then
    local read = call('XREADGROUP', 'GROUP', GROUP, 'any', 'COUNT', count, 'STREAMS', DUE, '>')
    messages = read and read[1][2] or {}
  end
  local claimed = {}
  for index, message in ipairs(messages) do claimed[index] = {message[1], message[2][2]} end
  return claimed
end

function ops.due(ids)
  local entries = {}
  for _, id in ipairs(ids) do
    if is_due(id) then table.insert(entries, entry_by_id(id)) end
  end
  return entries
end

-- Nothing is written if another learner has learned one of these since it was read.
function ops.learn(messages, updates, sums)
  for _, update in ipairs(updates) do
    local mark = call('HMGET', mark_of(update.id), 'revision', 'learned')
    if not mark[1] or (mark[2] or '') ~= update.learned then return 0 end
  end
  for _, update in ipairs(updates) do
    call('HSET', mark_of(update.id), 'learned', update.revision, 'taught', update.taught)
  end
  add(sums)
  call('XACK', DUE, GROUP, unpack(messages))
  call('XDEL', DUE, unpack(messages))
  return 1
end

local function drop(seq, fields)
  local id, time = fields[2], tonumber(fields[4])
  call('XDEL', LOG, seq)
  call('HDEL', PLACES, id)
  call('DEL', mark_of(id))
  for _, name in ipairs({'rated', 'audited', unpack(cjson.decode(fields[6]))}) do
    call('ZREM', list(name), seq:match('%d+'))
  end
  if time > tonumber(call('HGET', BOUNDS, 'trimmed') or 0) then call('HSET', BOUNDS, 'trimmed', time) end
end

local function expire_spans(family, span, seconds)
  local starts = prefix .. family .. 'starts:' .. span
  for _, start in ipairs(call('ZRANGEBYSCORE', starts, 0, now() - seconds)) do
    call('DEL', prefix .. family .. 'totals:' .. span .. ':' .. start)
    call('ZREM', starts, start)
  end
end

function ops.trim(before, keep, most, spans_kept)
  for span, seconds in pairs(spans_kept) do
    expire_spans('', span, seconds)
    expire_spans('task-', span, seconds)
  end
  for _, id in ipairs(call('ZRANGEBYSCORE', ORPHANS, 0, before, 'LIMIT', 0, most)) do
    if not is_due(id) then
      call('DEL', mark_of(id))
      call('ZREM', ORPHANS, id)
    end
  end
  local excess, dropped, from = call('XLEN', LOG) - keep, 0, '-'
  while dropped < most do
    local oldest = call('XRANGE', LOG, from, '+', 'COUNT', 1)[1]
    if not oldest or (dropped >= excess and tonumber(oldest[2][4]) >= before) then break end
    from = '(' .. oldest[1]
    if not is_due(oldest[2][2]) then
      drop(oldest[1], oldest[2])
      dropped = dropped + 1
    end
  end
  return dropped
end

function ops.entry(id) return entry_by_id(id) end

-- Walk the shortest list that must hold a match, and test each seq against the others.
function ops.recent(tests, before, limit, most)
  local shortest = list('all')
  for name, wanted in pairs(tests) do
    if wanted and call('ZCARD', list(name)) < call('ZCARD', shortest) then shortest = list(name) end
  end
  local entries = {}
  for _ = 1, most / CHUNK do
    local seqs = call('ZREVRANGEBYSCORE', shortest, '(' .. before, 0, 'LIMIT', 0, CHUNK)
    if #seqs == 0 then return {entries, false} end
    local failed = {}
    for name, wanted in pairs(tests) do
      for index, score in ipairs(call('ZMSCORE', list(name), unpack(seqs))) do
        if (score ~= false) ~= wanted then failed[index] = true end
      end
    end
    for index, seq in ipairs(seqs) do
      if not failed[index] then
        if #entries == limit then return {entries, before} end
        local fields = logged(seq)
        table.insert(entries, entry(fields[2], fields[8]))
      end
      before = seq
    end
  end
  return {entries, before}
end

function ops.totals(span, since, columns)
  local groups = {}
  for _, start in ipairs(call('ZRANGEBYSCORE', prefix .. 'starts:' .. span, since, '+inf')) do
    local rows = call('HGETALL', prefix .. 'totals:' .. span .. ':' .. start)
    for index = 1, #rows, 2 do
      local place, kept = cjson.decode(rows[index]), {span}
      for _, column in ipairs(columns) do table.insert(kept, place[column + 2] or '') end
      local group = cjson.encode(kept)
      groups[group] = add_row(groups[group] or {}, cmsgpack.unpack(rows[index + 1]))
    end
  end
  return cjson.encode(groups)
end

function ops.counts() return {call('XLEN', LOG), call('XLEN', DUE)} end

-- One string costs the client far less to read than a long array.
local function whole(key)
  local flat, fields = call('HGETALL', key), {}
  for index = 1, #flat, 2 do fields[flat[index]] = flat[index + 1] end
  return cjson.encode(fields)
end

function ops.task_starts(span, from, to) return call('ZRANGEBYSCORE', prefix .. 'task-starts:' .. span, from, to) end

function ops.task_totals(span, start) return whole(prefix .. 'task-totals:' .. span .. ':' .. start) end

function ops.state(name) return whole(prefix .. 'state:' .. name) end

function ops.forget(name, fields)
  for _, field in ipairs(fields) do call('HDEL', prefix .. 'state:' .. name, field) end
end

function ops.count(increments, writer, number, remembered)
  if next(increments) and writer ~= '' and not is_new(writer, number, remembered) then increments = {} end
  local function expire()
    for _, name in ipairs(call('ZRANGEBYSCORE', EXPIRIES, 0, now())) do
      call('HDEL', COUNTERS, name)
      call('ZREM', EXPIRIES, name)
    end
  end
  expire()
  for name, increment in pairs(increments) do
    call('HINCRBYFLOAT', COUNTERS, name, exact(increment[1]))
    call('ZADD', EXPIRIES, increment[2], name)
  end
  expire()
  return whole(COUNTERS)
end

function ops.values() return whole(VALUES) end

function ops.set_value(name, value) call('HSET', VALUES, name, value) end

function ops.swap_value(name, old, new)
  if (call('HGET', VALUES, name) or cjson.null) ~= old then return 0 end
  call('HSET', VALUES, name, new)
  return 1
end

local format = call('GET', prefix .. 'format')
if not format or tonumber(format) < tonumber(ARGV[1]) then
  if format and tonumber(format) < 3 then
    call('HSET', prefix .. 'state:backfill', 'before', (call('HGET', BOUNDS, 'seq') or 0) + 1)
  end
  call('SET', prefix .. 'format', ARGV[1])
elseif tonumber(format) > tonumber(ARGV[1]) then
  return redis.error_reply('FORMAT ' .. format)
end
return ops[ARGV[2]](unpack(cjson.decode(ARGV[3])))
