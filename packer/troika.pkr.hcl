# Boots the base, installs Troika, and leaves a root file system for packer/build to finish.
# Packer 1.6 has the QEMU builder built in. A later one needs:
#     packer plugins install github.com/hashicorp/qemu

variable "base" {
  type        = string
  description = "What make-base made"
}

variable "payload" {
  type        = string
  description = "A tar file of all that is to be installed"
}

variable "output" {
  type = string
}

variable "accelerator" {
  type    = string
  default = "tcg"
}

source "qemu" "troika" {
  iso_url          = "${var.base}/disk.ext2"
  iso_checksum     = "none"
  disk_image       = true
  format           = "raw"
  skip_resize_disk = true
  output_directory = var.output
  vm_name          = "root.ext2"

  accelerator = var.accelerator
  memory      = 1024
  headless    = true
  boot_wait   = "1s"

  ssh_username           = "root"
  ssh_private_key_file   = "${var.base}/key"
  ssh_timeout            = "15m"
  ssh_handshake_attempts = 200
  shutdown_command       = "systemctl poweroff --force"
  shutdown_timeout       = "5m"

  qemuargs = [
    ["-cpu", "max"],
    ["-kernel", "${var.base}/vmlinuz"],
    ["-initrd", "${var.base}/initrd.img"],
    ["-append", "root=/dev/vda rootfstype=ext4 rw console=ttyS0 quiet"],
    ["-serial", "file:${var.output}.log"],
    # Packer's own port forwarding would listen on every interface, and give the machine network access.
    ["-netdev", "user,id=user.0,restrict=on,hostfwd=tcp:127.0.0.1:{{ .SSHHostPort }}-:22"],
    ["-device", "virtio-net-pci,netdev=user.0,romfile="],
  ]
}

build {
  sources = ["source.qemu.troika"]

  provisioner "file" {
    source      = var.payload
    destination = "/payload.tar"
    generated   = true
  }

  provisioner "shell" {
    script = "${path.root}/provision"
  }
}
