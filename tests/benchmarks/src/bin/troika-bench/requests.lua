-- For wrk: each thread takes one of the ports, and reads and writes keys with 256-byte values.
-- The environment gives PORTS, KEYS, WRITE_PERCENT, DIALECT (empty or etcd-) and TOKEN.

local ports = {}
for port in os.getenv("PORTS"):gmatch("%d+") do
  ports[#ports + 1] = port
end

local threads = 0
function setup(thread)
  thread.addr = wrk.lookup("127.0.0.1", ports[threads % #ports + 1])[1]
  threads = threads + 1
  thread:set("seed", threads)
end

-- Any eight letters and digits are valid Base64, which etcd wants; so is this value, of 256 bytes.
local etcd_value = string.rep("eHh4", 85) .. "eA=="
local makers = {
  put = function(key)
    local headers = { Authorization = "Bearer " .. os.getenv("TOKEN") }
    return wrk.format("PUT", "/" .. key, headers, string.rep("x", 256))
  end,
  get = function(key)
    return wrk.format("GET", "/" .. key)
  end,
  ["etcd-put"] = function(key)
    return wrk.format("POST", "/v3/kv/put", {}, ('{"key":"%s","value":"%s"}'):format(key, etcd_value))
  end,
  ["etcd-get"] = function(key)
    return wrk.format("POST", "/v3/kv/range", {}, ('{"key":"%s"}'):format(key))
  end,
}

local keys, write_percent = tonumber(os.getenv("KEYS")), tonumber(os.getenv("WRITE_PERCENT"))
local requests = { put = {}, get = {} }
function init()
  math.randomseed(seed)
  for kind, list in pairs(requests) do
    for number = 1, keys do
      list[number] = makers[os.getenv("DIALECT") .. kind](("page%04d"):format(number))
    end
  end
end

-- Writes alone go round the keys, so that each of them exists afterwards.
local sent = 0
function request()
  sent = sent + 1
  local key = write_percent == 100 and sent % keys + 1 or math.random(keys)
  return requests[math.random(100) <= write_percent and "put" or "get"][key]
end

function done(summary, latency)
  local errors = summary.errors
  print(('{"requests":%d,"duration_us":%d,"p50_us":%d,"p99_us":%d,"errors":%d}'):format(
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
