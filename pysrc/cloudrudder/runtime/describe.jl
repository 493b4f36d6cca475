# Prints the fields of `locate.Julia`.
library = abspath(Libc.Libdl.dlpath("libjulia"))
image = unsafe_string(Base.JLOptions().image_file)
join(stdout, (VERSION, Sys.BINDIR, library, image), '\0')
