-- For wrk: each thread takes one of the ports, and reads and writes random keys.
-- The environment gives PORTS, KEYS, BYTES, WRITE_PERCENT, IS_ZIPFIAN, DIALECT (pages or etcd) and TOKEN.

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

local keys, bytes = tonumber(os.getenv("KEYS")), tonumber(os.getenv("BYTES"))
local write_percent = tonumber(os.getenv("WRITE_PERCENT"))
local headers, value = { Authorization = "Bearer " .. os.getenv("TOKEN") }, string.rep("x", bytes)
-- etcd wants Base64, which any eight digits are.
local etcd_value = string.rep("eHh4", math.floor(bytes / 3)) .. ({ "", "eA==", "eHg=" })[bytes % 3 + 1]

local function path(key)
  return ("/%d/%d"):format(math.floor(key / 1000), key)
end

local dialects = {
  pages = {
    put = function(key)
      return wrk.format("PUT", path(key), headers, value)
    end,
    get = function(key)
      return wrk.format("GET", path(key))
    end,
  },
  etcd = {
    put = function(key)
      return wrk.format("POST", "/v3/kv/put", {}, ('{"key":"%08d","value":"%s"}'):format(key, etcd_value))
    end,
  },
}
local makers, made = dialects[os.getenv("DIALECT")], { put = {}, get = {} }

local function draw_key()
  return math.random(keys) - 1
end

if os.getenv("IS_ZIPFIAN") == "true" then
  local weight_below = { [0] = 0 }
  for rank = 1, keys do
    weight_below[rank] = weight_below[rank - 1] + rank ^ -0.99
  end
  function draw_key()
    local drawn, low, high = math.random() * weight_below[keys], 0, keys - 1
    while low < high do
      local middle = math.ceil((low + high) / 2)
      if weight_below[middle] <= drawn then
        low = middle
      else
        high = middle - 1
      end
    end
    return low
  end
end

function init()
  math.randomseed(seed + os.time())
end

function request()
  local kind, key = math.random(100) <= write_percent and "put" or "get", draw_key()
  local text = made[kind][key] or makers[kind](key)
  if key < 1000 then
    made[kind][key] = text
  end
  return text
end

function done(summary, latency)
  local errors = summary.errors
  print(('{"requests":%d,"duration_us":%d,"p50_us":%d,"p99_us":%d,"errors":%d}'):format(
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
