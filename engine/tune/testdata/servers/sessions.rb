# Parses log lines and retains each user's latest: a steady heap with turnover in the old generation.
random = Random.new(7)
sessions = {}
pages = Hash.new(0)
500_000.times do |i|
  line = "10.#{random.rand(250)}.0.1 u#{random.rand(6000)} GET /p/#{random.rand(3000)}?q=#{"x" * random.rand(90)} #{200 + random.rand(4)}"
  ip, user, _, target = line.split(" ")
  (sessions[user] ||= []) << { ip: ip, path: target.split("?").first, at: i }
  sessions.delete(user).each { |visit| pages[visit[:path]] += 1 } if sessions[user].size > 6
end
