// Stands in for d3dcompiler_47.dll, and keeps what Microsoft's FXC has compiled in the folder that FXC_CACHE names.
// The tests open thousands of devices, and wgpu compiles each kernel afresh for every one, which takes seconds.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include <d3dcommon.h>

typedef HRESULT WINAPI Compile(const void *, SIZE_T, const char *, const void *, void *, const char *, const char *,
                               UINT, UINT, ID3DBlob **, ID3DBlob **);
typedef HRESULT WINAPI ReadBlob(const WCHAR *, ID3DBlob **);
typedef HRESULT WINAPI WriteBlob(ID3DBlob *, const WCHAR *, BOOL);

// FNV-1a.
static uint64_t mixed(uint64_t hash, const void *bytes, size_t length) {
    for (size_t at = 0; at < length; at++) {
        hash = (hash ^ ((const uint8_t *)bytes)[at]) * 0x100000001b3;
    }
    return hash;
}

static void *real(const char *name) {
    return (void *)GetProcAddress(LoadLibraryA("fxc.dll"), name);
}

__declspec(dllexport) HRESULT WINAPI D3DCompile(const void *source, SIZE_T length, const char *name,
                                                const void *defines, void *include, const char *entry,
                                                const char *target, UINT flags, UINT more_flags, ID3DBlob **code,
                                                ID3DBlob **errors) {
    const WCHAR *folder = _wgetenv(L"FXC_CACHE");
    uint64_t hash = mixed(mixed(0xcbf29ce484222325 ^ flags, source, length), entry, strlen(entry));
    WCHAR path[MAX_PATH], draft[MAX_PATH];
    if (folder) {
        swprintf(path, MAX_PATH, L"%ls\\%016llx", folder, mixed(hash, target, strlen(target)));
        if (SUCCEEDED(((ReadBlob *)real("D3DReadFileToBlob"))(path, code))) {
            return S_OK;
        }
    }
    HRESULT result = ((Compile *)real("D3DCompile"))(source, length, name, defines, include, entry, target, flags,
                                                     more_flags, code, errors);
    if (folder && SUCCEEDED(result)) {
        swprintf(draft, MAX_PATH, L"%ls.%lu", path, GetCurrentThreadId());
        if (SUCCEEDED(((WriteBlob *)real("D3DWriteBlobToFile"))(*code, draft, TRUE))) {
            MoveFileW(draft, path);
        }
    }
    return result;
}
