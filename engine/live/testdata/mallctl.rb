# Reads and controls jemalloc in this process through mallctl.
require "rubygems" # From 4.0 Fiddle is a gem.
require "fiddle"

MALLCTL = Fiddle::Function.new(Fiddle::Handle::DEFAULT["mallctl"], [Fiddle::TYPE_VOIDP] * 4 + [Fiddle::TYPE_SIZE_T], Fiddle::TYPE_INT)
ALL_ARENAS = 4096

def call_mallctl(name, old_value = nil, new_value = nil)
  status = MALLCTL.call(name, old_value, old_value && [old_value.bytesize].pack("Q"), new_value, new_value&.bytesize || 0)
  raise "mallctl(#{name}) returned #{status}" unless status.zero?
end

def read_mallctl(name)
  value = "\0" * 8
  call_mallctl(name, value)
  value.unpack1("Q")
end

# Returns jemalloc's statistics under the keys of the RSS breakdown.
def read_jemalloc_stats
  call_mallctl("epoch", nil, [1].pack("Q"))
  {
    malloc_used: read_mallctl("stats.allocated"),
    malloc_active: read_mallctl("stats.active"),
    malloc_dirty: read_mallctl("stats.arenas.#{ALL_ARENAS}.pdirty") * read_mallctl("arenas.page"),
    metadata: read_mallctl("stats.metadata"),
  }
end

def purge_jemalloc
  call_mallctl("arena.#{ALL_ARENAS}.purge")
end
