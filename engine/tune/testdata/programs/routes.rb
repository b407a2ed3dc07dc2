# Finds shortest paths in a graph: a large long-lived graph and short-lived search state.
Town = Struct.new(:name, :roads)
Road = Struct.new(:to, :length)

random = Random.new(1)
towns = Array.new(20_000) { |i| Town.new("town #{i}", []) }
towns.each { |town| 3.times { town.roads << Road.new(towns.sample(random: random), random.rand(1..50)) } }
150.times do
  start = towns.sample(random: random)
  paths = { start.name => [start.name] }
  queue = [start]
  random.rand(500..2500).times do
    town = queue.shift or break
    town.roads.sort_by(&:length).each do |road|
      next if paths.key?(road.to.name)

      paths[road.to.name] = paths[town.name] + ["#{road.to.name} (#{road.length} km)"]
      queue << road.to
    end
  end
end
