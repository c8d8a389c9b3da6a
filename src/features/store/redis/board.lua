-- A shared map is a hash whose values start with their expiry time in milliseconds. ARGV holds entries of four
-- arguments each: a name, a value, a lifetime in milliseconds and whether it is a claim. Returns names and values.
local time = redis.call('TIME')
local now = time[1] * 1e3 + math.floor(time[2] / 1e3)

local stored, entries = redis.call('HGETALL', KEYS[1]), {}
for index = 1, #stored, 2 do
  local expires = struct.unpack('<d', stored[index + 1])
  if expires > now then
    entries[stored[index]] = { value = stored[index + 1]:sub(9), expires = expires }
  else
    redis.call('HDEL', KEYS[1], stored[index])
  end
end

for index = 1, #ARGV, 4 do
  local name, value, expires = ARGV[index], ARGV[index + 1], now + ARGV[index + 2]
  if ARGV[index + 3] == '0' or not entries[name] or entries[name].value == value then
    entries[name] = { value = value, expires = expires }
    redis.call('HSET', KEYS[1], name, struct.pack('<d', expires) .. value)
  end
end

local board, last_expiry = {}, now
for name, entry in pairs(entries) do
  table.insert(board, name)
  table.insert(board, entry.value)
  last_expiry = math.max(last_expiry, entry.expires)
end
if #ARGV > 0 then
  redis.call('PEXPIRE', KEYS[1], string.format('%d', last_expiry - now))
end
return board
