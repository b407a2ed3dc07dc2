# Loading this file blocks until gcview, the parent or grandparent, has attached to this
# process. Otherwise a short program could exit first on a loaded machine.
#
# The poller keeps statm open. For a command without a poller, ATTACHED_PROC_FILE names
# another file in /proc/PID.
attached_path = "/proc/#{$$}/#{ENV.fetch("ATTACHED_PROC_FILE", "statm")}"
ancestor_pids = [Process.ppid, File.read("/proc/#{Process.ppid}/status")[/^PPid:\s+(\d+)/, 1]]
has_attached = ->(pid) { Dir.glob("/proc/#{pid}/fd/*").any? { |path| File.identical?(path, attached_path) } }
deadline = Time.now + 60
until (gcview_pid = ancestor_pids.find(&has_attached))
  abort "gcview did not open #{attached_path} within 60 s" if Time.now > deadline
  sleep 0.01
end

# gcview then reads the first frame, and has a runnable thread until that is complete.
is_runnable = lambda do |stat_path|
  File.read(stat_path).match?(/\) [RD] /)
rescue Errno::ENOENT, Errno::ESRCH
  false
end
deadline = Time.now + 10
sleep 0.01 while Time.now < deadline && Dir.glob("/proc/#{gcview_pid}/task/*/stat").any?(&is_runnable)
