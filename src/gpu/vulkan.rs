//! What only Vulkan itself can give: a wait that survives a lost device, and the size of its memory.

pub(super) use native::{Timeline, memory};

#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
#[allow(unsafe_code)]
mod native {
    use std::time::Duration;

    use ash::vk;
    use wgpu::hal::api::Vulkan;

    use crate::Result;
    use crate::gpu::context::lost;

    /// The size of the device's largest heap and, where the driver tells, this process's budget for it.
    pub fn memory(adapter: &wgpu::Adapter) -> Option<(u64, Option<u64>)> {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        // SAFETY: the handles are only read, while `adapter` keeps them alive. The budget is asked for
        // only where the extension and Vulkan 1.1 are there.
        let memory = unsafe {
            let hal = adapter.as_hal::<Vulkan>()?;
            let (instance, device) = (hal.shared_instance(), hal.raw_physical_device());
            let abilities = hal.physical_device_capabilities();
            let version = abilities.properties().api_version.min(instance.instance_api_version());
            if abilities.supports_extension(ash::ext::memory_budget::NAME) && version >= vk::API_VERSION_1_1 {
                let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
                instance.raw_instance().get_physical_device_memory_properties2(device, &mut properties);
            }
            instance.raw_instance().get_physical_device_memory_properties(device)
        };
        let heaps = memory.memory_heaps_as_slice().iter().zip(budget.heap_budget);
        let local = heaps.filter(|(heap, _)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        local.map(|(heap, budget)| (heap.size, Some(budget).filter(|&bytes| bytes > 0))).max()
    }

    /// A timeline semaphore of our own, which each submission sets to its serial number.
    pub struct Timeline {
        raw: ash::Device,
        semaphore: vk::Semaphore,
        /// Keeps `raw` alive.
        queue: wgpu::Queue,
    }

    impl Timeline {
        /// `None` on another back end, and before Vulkan 1.2.
        pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Option<Self> {
            // SAFETY: nothing of wgpu's is destroyed or changed. From Vulkan 1.2 on, timeline semaphores
            // are a required feature, and wgpu enables them for its own fence.
            unsafe {
                let hal = device.as_hal::<Vulkan>()?;
                let instance = hal.shared_instance();
                let properties =
                    instance.raw_instance().get_physical_device_properties(hal.raw_physical_device());
                if properties.api_version.min(instance.instance_api_version()) < vk::API_VERSION_1_2 {
                    return None;
                }
                let raw = hal.raw_device().clone();
                let mut kind =
                    vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
                let semaphore =
                    raw.create_semaphore(&vk::SemaphoreCreateInfo::default().push_next(&mut kind), None);
                Some(Self { semaphore: semaphore.ok()?, raw, queue: queue.clone() })
            }
        }

        /// Has the submission that `submit` makes set the semaphore to `serial`, which only ever grows.
        pub fn signal<T>(&self, serial: u64, submit: impl FnOnce() -> T) -> T {
            // SAFETY: the queue is only given a semaphore of its own device, and not left holding it.
            let hal = unsafe { self.queue.as_hal::<Vulkan>() };
            hal.iter().for_each(|queue| queue.add_signal_semaphore(self.semaphore, Some(serial)));
            let submitted = submit();
            hal.iter().for_each(|queue| _ = queue.remove_signal_semaphore(self.semaphore));
            submitted
        }

        pub fn wait(&self, serial: u64, timeout: Duration) -> Result<()> {
            let (semaphores, values) = ([self.semaphore], [serial]);
            let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
            // SAFETY: the device and the semaphore live as long as `self`.
            match unsafe { self.raw.wait_semaphores(&info, timeout.as_nanos() as u64) } {
                Ok(()) | Err(vk::Result::TIMEOUT) => Ok(()),
                Err(_) => Err(lost()),
            }
        }
    }

    impl Drop for Timeline {
        fn drop(&mut self) {
            // SAFETY: only the thread that owns `self` submits to this device, and once the device is idle
            // or lost, no submission refers to the semaphore.
            unsafe {
                let _ = self.raw.device_wait_idle();
                self.raw.destroy_semaphore(self.semaphore, None);
            }
        }
    }
}

#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")))]
mod native {
    pub fn memory(_: &wgpu::Adapter) -> Option<(u64, Option<u64>)> {
        None
    }

    pub enum Timeline {}

    impl Timeline {
        pub fn new(_: &wgpu::Device, _: &wgpu::Queue) -> Option<Self> {
            None
        }

        pub fn signal<T>(&self, _: u64, _: impl FnOnce() -> T) -> T {
            match *self {}
        }

        pub fn wait(&self, _: u64, _: std::time::Duration) -> crate::Result<()> {
            match *self {}
        }
    }
}
